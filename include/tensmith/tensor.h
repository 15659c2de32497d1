// Tensors, and the C++ operators on them. `operators.h` has the ATen functions.
#pragma once

#include <bit>
#include <complex>
#include <cstddef>
#include <iosfwd>
#include <span>
#include <string>
#include <tuple>

#include "tensmith/arguments.h"
#include "tensmith/dtype.h"
#include "tensmith/error.h"

namespace tensmith {
namespace detail {

struct TensorState;

template <class T>
concept Number = std::integral<T> || std::same_as<T, float> || std::same_as<T, double> ||
                 std::same_as<T, std::complex<float>> || std::same_as<T, std::complex<double>>;

template <Number T>
constexpr DType dtype_of() {
  if constexpr (std::same_as<T, bool>) {
    return DType::boolean;
  } else if constexpr (std::floating_point<T>) {
    return sizeof(T) == sizeof(float) ? DType::f32 : DType::f64;
  } else if constexpr (!std::integral<T>) {
    return sizeof(T) == 2 * sizeof(float) ? DType::c64 : DType::c128;
  } else {
    static_assert(sizeof(T) <= sizeof(int64_t));
    constexpr DType narrowest = std::is_signed_v<T> ? DType::i8 : DType::u8;
    return static_cast<DType>(static_cast<int>(narrowest) + std::countr_zero(sizeof(T)));
  }
}

}  // namespace detail

// A handle: copies refer to the same tensor. A tensor is concrete, and then holds dense, row-major
// data; or it is traced, and stands for a value of the function that is being traced.
// No operator gives a view, so only `assign` and the compound assignments change a tensor.
class Tensor {
 public:
  Tensor() = default;  // undefined: using it is an Error

  bool defined() const { return state_ != nullptr; }
  bool is_traced() const;
  bool is_same(const Tensor& other) const { return state_ == other.state_; }

  DType dtype() const;
  int64_t dim() const;
  // A negative axis counts from the end. For a dynamic size, only the `sym_` forms work.
  int64_t size(int64_t axis) const;
  std::vector<int64_t> sizes() const;
  int64_t numel() const;
  SymInt sym_size(int64_t axis) const;
  std::vector<SymInt> sym_sizes() const;

  // These read the data, which is an Error for a traced tensor.
  std::span<const std::byte> bytes() const;  // lasts as long as the tensor
  template <detail::Number T>
  std::vector<T> to_vector() const;
  template <detail::Number T>
  T item() const;
  explicit operator bool() const { return item<bool>(); }

  // Writes `value` into this tensor, converted and broadcast. Every handle sees the change.
  Tensor& assign(const Tensor& value) &;
  Tensor& operator+=(const Tensor& other) &;
  Tensor& operator-=(const Tensor& other) &;
  Tensor& operator*=(const Tensor& other) &;
  Tensor& operator/=(const Tensor& other) &;
  Tensor& operator+=(const Scalar& other) &;
  Tensor& operator-=(const Scalar& other) &;
  Tensor& operator*=(const Scalar& other) &;
  Tensor& operator/=(const Scalar& other) &;

  // Only a variable can be given another tensor, so that `x[0] = y` does not compile.
  Tensor(const Tensor&) = default;
  Tensor(Tensor&&) noexcept = default;
  Tensor& operator=(const Tensor&) & = default;
  Tensor& operator=(Tensor&&) & noexcept = default;

  // Along the first axis.
  Tensor operator[](const SymInt& index) const;
  Tensor operator[](const Tensor& indices) const;

  // Each ATen function whose first parameter is `self`.
#include "tensmith/tensor_methods.inc"

 private:
  friend struct detail::Access;
  void convert_into(DType dtype, void* elements) const;
  void require_one_element() const;

  std::shared_ptr<detail::TensorState> state_;
};

using Tensors = std::vector<Tensor>;

// Each copies the data, which is in row-major order. The C++ type gives the element type.
Tensor from_bytes(std::span<const std::byte> bytes, const std::vector<int64_t>& sizes, DType dtype);

template <detail::Number T>
Tensor tensor(const std::vector<T>& elements, const std::vector<int64_t>& sizes) {
  if constexpr (std::same_as<T, bool>) {
    const std::vector<uint8_t> flags(elements.begin(), elements.end());
    return from_bytes(std::as_bytes(std::span(flags)), sizes, DType::boolean);
  } else {
    return from_bytes(std::as_bytes(std::span(elements)), sizes, detail::dtype_of<T>());
  }
}

template <detail::Number T>
Tensor tensor(const std::vector<T>& elements) {
  return tensor(elements, {static_cast<int64_t>(elements.size())});
}

template <detail::Number T>
Tensor tensor(std::initializer_list<T> elements, const std::vector<int64_t>& sizes) {
  return tensor(std::vector<T>(elements), sizes);
}

template <detail::Number T>
Tensor tensor(std::initializer_list<T> elements) {
  return tensor(std::vector<T>(elements));
}

template <detail::Number T>
Tensor tensor(T value) {
  return tensor(std::vector<T>{value}, {});
}

// Restarts the random numbers of every thread, in and out of `jit`. The seed starts as 0.
void manual_seed(uint64_t seed);

// Such as "f32[2] [1, 2.5]". The middle of a large tensor is left out.
std::string to_string(const Tensor& tensor);
std::ostream& operator<<(std::ostream& stream, const Tensor& tensor);

// These broadcast and promote as in PyTorch. `/` is true division, and `%` is `remainder`.
Tensor operator-(const Tensor& x);
Tensor operator~(const Tensor& x);
#define TENSMITH_OPERATOR(symbol)                           \
  Tensor operator symbol(const Tensor& a, const Tensor& b); \
  Tensor operator symbol(const Tensor& a, const Scalar& b); \
  Tensor operator symbol(const Scalar& a, const Tensor& b)
TENSMITH_OPERATOR(+);
TENSMITH_OPERATOR(-);
TENSMITH_OPERATOR(*);
TENSMITH_OPERATOR(/);
TENSMITH_OPERATOR(%);
TENSMITH_OPERATOR(&);
TENSMITH_OPERATOR(|);
TENSMITH_OPERATOR(^);
TENSMITH_OPERATOR(==);
TENSMITH_OPERATOR(!=);
TENSMITH_OPERATOR(<);
TENSMITH_OPERATOR(<=);
TENSMITH_OPERATOR(>);
TENSMITH_OPERATOR(>=);
#undef TENSMITH_OPERATOR

template <detail::Number T>
std::vector<T> Tensor::to_vector() const {
  if constexpr (std::same_as<T, bool>) {
    std::vector<uint8_t> flags(numel());
    convert_into(DType::boolean, flags.data());
    return {flags.begin(), flags.end()};
  } else {
    std::vector<T> elements(numel());
    convert_into(detail::dtype_of<T>(), elements.data());
    return elements;
  }
}

template <detail::Number T>
T Tensor::item() const {
  require_one_element();
  T element{};
  convert_into(detail::dtype_of<T>(), &element);
  return element;
}

}  // namespace tensmith
