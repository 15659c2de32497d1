#include "runtime/tensor.h"

#include <string.h>

#include "runtime/dtypes.h"
#include "runtime/status.h"

namespace tensmith::runtime {
namespace {

constexpr int32_t max_printed_rank = 64;

int64_t magnitude(int64_t value) { return value < 0 ? -value : value; }

// Whether the strides keep every offset, in bytes, far from overflow.
bool has_sane_strides(const TensmithTensor& tensor) {
  constexpr int64_t limit = int64_t{1} << 56;
  int64_t reach = 0;
  for (int32_t axis = 0; axis < tensor.rank; ++axis) {
    int64_t step = 0;
    if (__builtin_mul_overflow(tensor.strides[axis], tensor.sizes[axis] - 1, &step)) return false;
    if (step < -limit || step > limit) return false;
    reach += magnitude(step);
    if (reach > limit) return false;
  }
  return true;
}

template <int bytes>
void copy_row(char* to, int64_t to_step, const char* from, int64_t from_step, int64_t count) {
  for (int64_t i = 0; i < count; ++i) memcpy(to + i * to_step, from + i * from_step, bytes);
}

// Copies the part of `tensor` that starts at `data` and spans the axes from `axis` on. Returns the
// dense address after it.
char* copy_axes(const TensmithTensor& tensor, int32_t axis, char* data, char* dense, bool gather) {
  int64_t bytes = element_bytes(tensor.dtype);
  int64_t count = tensor.sizes[axis];
  int64_t step = count > 1 ? tensor.strides[axis] * bytes : bytes;
  if (axis + 1 < tensor.rank) {
    for (int64_t i = 0; i < count; ++i) {
      dense = copy_axes(tensor, axis + 1, data + i * step, dense, gather);
    }
    return dense;
  }
  char* to = gather ? dense : data;
  const char* from = gather ? data : dense;
  if (step == bytes) {
    memcpy(to, from, count * bytes);
  } else {
    constexpr decltype(&copy_row<1>) by_width[] = {copy_row<1>, copy_row<2>, copy_row<4>,
                                                   copy_row<8>, copy_row<16>};
    by_width[__builtin_ctzll(bytes)](to, gather ? bytes : step, from, gather ? step : bytes, count);
  }
  return dense + count * bytes;
}

void copy(const TensmithTensor& tensor, char* dense, bool gather) {
  auto* data = static_cast<char*>(tensor.data);
  if (!is_dense(tensor)) {
    copy_axes(tensor, 0, data, dense, gather);
  } else if (int64_t bytes = dense_bytes(tensor); bytes > 0) {
    memmove(gather ? dense : data, gather ? data : dense, bytes);
  }
}

}  // namespace

int64_t dense_bytes(int64_t dtype, int64_t rank, const int64_t* sizes) {
  int64_t bytes = element_bytes(dtype);
  bool empty = false;
  for (int64_t axis = 0; axis < rank; ++axis) {
    if (sizes[axis] == 0) {
      empty = true;
    } else if (sizes[axis] < 0 || __builtin_mul_overflow(bytes, sizes[axis], &bytes)) {
      return -1;
    }
  }
  return empty ? 0 : bytes;
}

TensmithStatus check_tensor(const TensmithTensor& tensor, const TensmithTensorInfo& info,
                            const char* role, TensmithError* error, int32_t device) {
  auto refuse = [&] { return Failure(error) << role << " '" << info.name << "' "; };
  if (tensor.rank != info.rank && (tensor.rank < 0 || tensor.rank > max_printed_rank)) {
    return refuse() << "must be " << info << ", but has rank " << int64_t{tensor.rank};
  }
  if (tensor.rank > 0 && !tensor.sizes) return refuse() << "has a null pointer for its sizes";
  auto mismatch = [&](const char* what) {
    return refuse() << "has the wrong " << what << ": expected " << info << ", got " << tensor;
  };
  if (tensor.dtype != info.dtype) {
    return mismatch("dtype") << "; convert it to " << facts_of(info.dtype).numpy_name;
  }
  if (tensor.rank != info.rank) return mismatch("rank");
  for (int32_t axis = 0; axis < tensor.rank; ++axis) {
    if (info.sizes[axis] >= 0 && tensor.sizes[axis] != info.sizes[axis]) return mismatch("size");
  }
  int64_t bytes = dense_bytes(tensor);
  if (bytes < 0) return refuse() << "has impossible sizes: " << tensor;
  if (tensor.device != TENSMITH_DEVICE_CPU && tensor.device != device) {
    return refuse() << "must be on the CPU" << (device == TENSMITH_DEVICE_CPU ? "" : " or a GPU")
                    << ", but is on device type " << int64_t{tensor.device};
  }
  if ((tensor.flags & ~uint64_t{TENSMITH_PROVIDED}) != 0) {
    return refuse() << "has unknown flags; set unused fields to zero";
  }
  if (bytes == 0) return TENSMITH_OK;
  if (!tensor.data) return refuse() << "has a null pointer for its data";
  int64_t alignment = part_bytes(tensor.dtype);
  if ((reinterpret_cast<uintptr_t>(tensor.data) & (alignment - 1)) != 0) {
    return refuse() << "has data that is not aligned to " << alignment << " bytes";
  }
  if (tensor.strides && !has_sane_strides(tensor)) return refuse() << "has impossible strides";
  return TENSMITH_OK;
}

TensmithTensor provided_tensor(void* data, const TensmithTensorInfo& info, const int64_t* sizes) {
  return {.data = data,
          .dtype = static_cast<int32_t>(info.dtype),
          .rank = static_cast<int32_t>(info.rank),
          .sizes = sizes,
          .flags = TENSMITH_PROVIDED};
}

bool is_dense(const TensmithTensor& tensor) {
  if (!tensor.strides) return true;
  int64_t expected = 1;
  bool dense = true;
  for (int32_t axis = tensor.rank - 1; axis >= 0; --axis) {
    if (tensor.sizes[axis] > 1 && tensor.strides[axis] != expected) dense = false;
    expected *= tensor.sizes[axis];
  }
  return dense || expected == 0;
}

Span span_of(const TensmithTensor& tensor) {
  if (is_dense(tensor)) return span_of(tensor.data, dense_bytes(tensor));
  int64_t bytes = element_bytes(tensor.dtype);
  Span span = span_of(tensor.data, bytes);
  for (int32_t axis = 0; axis < tensor.rank; ++axis) {
    int64_t reach = tensor.strides[axis] * (tensor.sizes[axis] - 1) * bytes;
    (reach < 0 ? span.begin : span.end) += reach;
  }
  return span;
}

// Elements are distinct if each stride steps over all that the smaller strides reach.
bool may_overlap_itself(const TensmithTensor& tensor) {
  if (is_dense(tensor)) return false;
  for (int32_t axis = 0; axis < tensor.rank; ++axis) {
    if (tensor.sizes[axis] == 1) continue;
    int64_t stride = magnitude(tensor.strides[axis]);
    int64_t reach = 0;
    for (int32_t other = 0; other < tensor.rank; ++other) {
      if (other == axis || tensor.sizes[other] == 1) continue;
      int64_t step = magnitude(tensor.strides[other]);
      if (step <= stride) reach += step * (tensor.sizes[other] - 1);
    }
    if (stride <= reach) return true;
  }
  return false;
}

void copy_to_dense(const TensmithTensor& tensor, void* dense) {
  copy(tensor, static_cast<char*>(dense), true);
}

void copy_from_dense(const void* dense, const TensmithTensor& tensor) {
  copy(tensor, static_cast<char*>(const_cast<void*>(dense)), false);
}

}  // namespace tensmith::runtime
