#include "runtime/cuda/blas.h"

namespace tensmith::runtime::cuda {
namespace {

bool check(Outcome outcome, const char* call, int status) {
  if (status != CUBLAS_STATUS_SUCCESS) {
    outcome.fail(TENSMITH_DEVICE_ERROR) << call << " failed with status " << int64_t{status}
                                        << "; TENSMITH_CUBLAS=none does without cuBLAS";
  }
  return status == CUBLAS_STATUS_SUCCESS;
}

bool declines(int status) {
  return status == CUBLAS_STATUS_NOT_SUPPORTED || status == CUBLAS_STATUS_ARCH_MISMATCH ||
         status == CUBLAS_STATUS_ALLOC_FAILED;
}

int data_type(int64_t dtype) {
  switch (dtype) {
    case TENSMITH_F16:
      return CUDA_R_16F;
    case TENSMITH_BF16:
      return CUDA_R_16BF;
    case TENSMITH_F64:
      return CUDA_R_64F;
    default:
      return CUDA_R_32F;
  }
}

int compute_type(const BlasSizes& sizes) {
  if (sizes.left.dtype == TENSMITH_F64) return CUBLAS_COMPUTE_64F;
  const bool rounds = sizes.allows_tf32 != 0 && sizes.left.dtype == TENSMITH_F32;
  return rounds ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F;
}

// cuBLAS reads a row-major matrix as its transpose, so it is asked for the transposed product, of
// the operands in the other order.
int gemm(cublasHandle_t handle, const BlasSizes& sizes, const int64_t* arguments) {
  const auto address = [&](const BlasSizes::Matrix& matrix) {
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    return reinterpret_cast<void*>(arguments[matrix.argument] + matrix.byte_offset);
  };
  const auto operation = [](const BlasSizes::Matrix& matrix) {
    return matrix.column_major != 0 ? CUBLAS_OP_T : CUBLAS_OP_N;
  };
  const auto narrow = [](int64_t size) { return static_cast<int>(size); };
  const float floats[] = {0, 1};
  const double doubles[] = {0, 1};
  const int compute = compute_type(sizes);
  const auto factor = [&](int value) -> const void* {
    if (compute == CUBLAS_COMPUTE_64F) return &doubles[value];
    return &floats[value];
  };
  const BlasSizes::Matrix& a = sizes.right;
  const BlasSizes::Matrix& b = sizes.left;
  const BlasSizes::Matrix& c = sizes.result;
  return cublas.cublasGemmStridedBatchedEx.call(
      handle, operation(a), operation(b), narrow(sizes.columns), narrow(sizes.rows),
      narrow(sizes.depth), factor(1),                                     //
      address(a), data_type(a.dtype), narrow(a.leading), a.batch_stride,  //
      address(b), data_type(b.dtype), narrow(b.leading), b.batch_stride, factor(0), address(c),
      data_type(c.dtype), narrow(c.leading), c.batch_stride,  //
      narrow(sizes.batch), compute, CUBLAS_GEMM_DEFAULT);
}

}  // namespace

bool Blas::open(Queue& queue) {
  if (handle_ || is_absent_) return !is_absent_;
  const Outcome outcome = queue.outcome();
  if (const Lock lock; !open_cublas(outcome)) {
    is_absent_ = static_cast<bool>(outcome);
    return false;
  }
  if (queue.refuse_capture("must start cuBLAS; make it once with these sizes beforehand")) {
    return false;
  }
  cublasHandle_t handle = nullptr;
  // A cuBLAS that cannot start, as when it lacks memory or is newer than the driver, is as good as
  // none.
  is_absent_ = cublas.cublasCreate.call(&handle) != CUBLAS_STATUS_SUCCESS;
  if (is_absent_) return false;
  const auto& set_mode = cublas.cublasSetMathMode;
  if (!check(outcome, set_mode.name,
             set_mode.call(handle, CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION))) {
    cublas.cublasDestroy.call(handle);
    return false;
  }
  handle_ = handle;
  return true;
}

bool Blas::multiply(Queue& queue, const BlasSizes& sizes, const int64_t* arguments) {
  if (sizes.condition == 0 || !open(queue) || !queue.flush()) return false;
  const auto& set_stream = cublas.cublasSetStream;
  if (!check(queue.outcome(), set_stream.name, set_stream.call(handle_, queue.stream()))) {
    return false;
  }
  const int status = gemm(handle_, sizes, arguments);
  return !declines(status) &&
         check(queue.outcome(), cublas.cublasGemmStridedBatchedEx.name, status);
}

void Blas::destroy() {
  if (handle_) cublas.cublasDestroy.call(handle_);
}

}  // namespace tensmith::runtime::cuda
