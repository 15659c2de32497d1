// A stand-in for cuBLAS's matrix products, over the stand-in driver. Matrices are column-major.
#include <bit>
#include <cmath>
#include <cstring>

#include "cuda/driver/streams.h"

namespace tensmith::stand_in {
namespace {

enum DataType : int { kF32 = 0, kF64 = 1, kF16 = 2, kBf16 = 14 };
enum ComputeType : int { kSumsF32 = 68, kSumsF32Pedantic = 69, kSumsF64 = 70, kSumsTf32 = 77 };
constexpr int kTf32MathMode = 3, kMathModeMask = 0xf;

struct Blas : Object {
  static constexpr const char* kName = "cuBLAS handle";
  Handle stream = 0;
  int math_mode = 0;
};

// Gives a cublasStatus_t.
int serve_blas(const char* name, const std::function<void()>& body) {
  switch (serve(name, Needs::context, body)) {
    case SUCCESS:
      return 0;
    case NOT_INITIALIZED:
    case INVALID_CONTEXT:
    case INVALID_HANDLE:
      return 1;  // NOT_INITIALIZED
    case OUT_OF_MEMORY:
      return 3;  // ALLOC_FAILED
    case INVALID_VALUE:
      return 7;
    case NOT_SUPPORTED:
      return 15;
    default:
      return 13;  // EXECUTION_FAILED
  }
}

// To the nearest number of so many significant bits, with ties to even.
double rounded(double value, int bits, int least_exponent) {
  if (value == 0 || !std::isfinite(value)) return value;
  const int unit = std::max(std::ilogb(value), least_exponent) - bits + 1;
  return std::ldexp(std::nearbyint(std::ldexp(value, -unit)), unit);
}

template <class T>
T read(const std::byte* place) {
  T value;
  std::memcpy(&value, place, sizeof value);
  return value;
}

template <class T>
void write(std::byte* place, T value) {
  std::memcpy(place, &value, sizeof value);
}

struct Matrix {
  uint64_t address;
  int type;
  int leading;
  int64_t batch_stride;
  int transposed = 0;

  int element_bytes() const { return type == kF64 ? 8 : type == kF32 ? 4 : 2; }

  // `rows` are those after the transposition.
  void check(char name, int rows, int columns) const {
    require(transposed >= 0 && transposed <= 2, INVALID_VALUE, "an unknown operation on ", name);
    require(leading >= std::max(1, transposed ? columns : rows), INVALID_VALUE,
            "the leading dimension of ", name, " is too small");
    require(address % element_bytes() == 0, INVALID_VALUE, name, " is misaligned");
  }

  std::byte* at(int64_t batch, int64_t row, int64_t column) const {
    if (transposed) std::swap(row, column);
    const int64_t index = batch * batch_stride + column * leading + row;
    std::byte* place = driver().memory.find(address + index * element_bytes(), element_bytes());
    if (place != nullptr) return place;
    throw Violation(Violation::Kind::illegal_address, "a matrix of cuBLAS leaves its allocation");
  }

  double load(int64_t batch, int64_t row, int64_t column) const {
    const std::byte* place = at(batch, row, column);
    if (type == kF64) return read<double>(place);
    if (type == kF32) return read<float>(place);
    if (type == kF16) return read<_Float16>(place);
    return std::bit_cast<float>(uint32_t{read<uint16_t>(place)} << 16);
  }

  void store(int64_t batch, int64_t row, int64_t column, double value) const {
    std::byte* place = at(batch, row, column);
    if (type == kF64) return write<double>(place, value);
    if (type == kF32) return write<float>(place, value);
    if (type == kF16) return write(place, static_cast<_Float16>(value));
    write<uint16_t>(place, std::bit_cast<uint32_t>(float(rounded(value, 8, -126))) >> 16);
  }
};

// c = alpha * a * b + beta * c, where a is m by k.
struct Product {
  int m, n, k, batches;
  Matrix a, b, c;
  double alpha = 1, beta = 0;
  bool tf32 = false;

  void check(int sums) const {
    require(m >= 0 && n >= 0 && k >= 0 && batches >= 0, INVALID_VALUE, "a size is negative");
    const bool single = sums == kSumsF32 || sums == kSumsF32Pedantic;
    const bool half = a.type == kF16 || a.type == kBf16;
    require(
        a.type == b.type && ((single && half && (c.type == a.type || c.type == kF32)) ||
                             ((single || sums == kSumsTf32) && a.type == kF32 && c.type == kF32) ||
                             (sums == kSumsF64 && a.type == kF64 && c.type == kF64)),
        NOT_SUPPORTED, "no product has these types");
    a.check('A', m, k);
    b.check('B', k, n);
    c.check('C', m, n);
    require(batches <= 1 || m == 0 || n == 0 || c.batch_stride != 0, INVALID_VALUE,
            "the results overlap");
  }

  double factor(double value) const { return tf32 ? rounded(value, 11, -126) : value; }

  void run(int batch) const {
    std::vector<double> rows(size_t(m) * k), column(k);
    for (size_t i = 0; i < rows.size(); ++i) rows[i] = factor(a.load(batch, i / k, i % k));
    for (int j = 0; j < n; ++j) {
      for (int l = 0; l < k; ++l) column[l] = factor(b.load(batch, l, j));
      for (int i = 0; i < m; ++i) {
        double sum = 0;
        for (int l = 0; l < k; ++l) sum += rows[size_t(i) * k + l] * column[l];
        c.store(batch, i, j, alpha * sum + (beta == 0 ? 0 : beta * c.load(batch, i, j)));
      }
    }
  }
};

double scalar_at(const void* pointer, int sums) {
  return sums == kSumsF64 ? given(static_cast<const double*>(pointer))
                          : given(static_cast<const float*>(pointer));
}

}  // namespace

extern "C" {

int cublasCreate_v2(Handle* handle) {
  return serve_blas(__func__, [&] {
    require_safe_for_captures();
    given(handle) = add_object(std::make_shared<Blas>());
  });
}

int cublasDestroy_v2(Handle handle) {
  return serve_blas(__func__, [&] {
    destroy<Blas>(handle);
    synchronize_context();
  });
}

int cublasSetStream_v2(Handle handle, Handle stream) {
  return serve_blas(__func__, [&] { local_object<Blas>(handle)->stream = stream; });
}

int cublasSetMathMode(Handle handle, int mode) {
  return serve_blas(__func__, [&] {
    require(mode >= 0 && mode < 32 && (mode & kMathModeMask) <= kTf32MathMode, INVALID_VALUE,
            "an unknown mode");
    local_object<Blas>(handle)->math_mode = mode & kMathModeMask;
  });
}

int cublasGemmStridedBatchedEx(Handle handle, int a_operation, int b_operation, int m, int n, int k,
                               const void* alpha, uint64_t a, int a_type, int a_leading,
                               long long a_stride, uint64_t b, int b_type, int b_leading,
                               long long b_stride, const void* beta, uint64_t c, int c_type,
                               int c_leading, long long c_stride, int batches, int sums,
                               int algorithm) {
  return serve_blas(__func__, [&] {
    const auto blas = local_object<Blas>(handle);
    require(algorithm == -1 || algorithm == 99, NOT_SUPPORTED, "not a default algorithm");
    const bool tf32 = sums == kSumsTf32 || (sums == kSumsF32 && blas->math_mode == kTf32MathMode);
    const Product product{m,
                          n,
                          k,
                          batches,
                          {a, a_type, a_leading, a_stride, a_operation},
                          {b, b_type, b_leading, b_stride, b_operation},
                          {c, c_type, c_leading, c_stride},
                          scalar_at(alpha, sums),
                          scalar_at(beta, sums),
                          tf32 && a_type == kF32};
    product.check(sums);
    enqueue(blas->stream, [product] {
      for (int batch = 0; batch < product.batches; ++batch) product.run(batch);
    });
    count("blas_calls");
  });
}

}  // extern "C"
}  // namespace tensmith::stand_in
