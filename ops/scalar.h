// Python-like numbers, and the C++ operators that let a decomposition read like its formula.
#pragma once

#include <complex>
#include <concepts>
#include <limits>
#include <optional>
#include <utility>
#include <variant>

#include "ir/graph.h"

namespace tensmith::ops {

// A boolean, an integer (which may be symbolic), a float or a complex number. It has no width of
// its own: next to a tensor of the same kind or a higher one, it takes the tensor's type.
class Scalar {
 public:
  // NOLINTBEGIN(google-explicit-constructor)
  template <std::integral Integer>
  Scalar(Integer value) : value_(Expr(static_cast<int64_t>(value))) {}
  Scalar(bool value) : value_(value) {}
  Scalar(Expr value) : value_(std::move(value)) {}
  Scalar(double value) : value_(value) {}
  Scalar(std::complex<double> value) : value_(value) {}
  // NOLINTEND(google-explicit-constructor)

  DType dtype() const;  // bool, i64, f64 or c128
  bool is_constant() const;
  bool equals(double number) const;  // false for a symbolic integer
  double number() const;             // an Error for a symbolic integer, and for an imaginary part
  std::complex<double> complex_number() const;
  Expr integer() const;  // a float is truncated

  Value to_tensor(Graph& graph, DType dtype) const;  // of rank 0

 private:
  std::variant<bool, Expr, double, std::complex<double>> value_;
};

// A tensor or a scalar.
class Operand {
 public:
  // NOLINTBEGIN(google-explicit-constructor)
  Operand(Value tensor) : value_(tensor) {}
  template <std::convertible_to<Scalar> Number>
  Operand(Number number) : value_(Scalar(std::move(number))) {}
  // NOLINTEND(google-explicit-constructor)

  const Value* tensor() const { return std::get_if<Value>(&value_); }
  const Scalar* scalar() const { return std::get_if<Scalar>(&value_); }

  Value to_tensor(Graph& graph, DType dtype) const;

 private:
  std::variant<Value, Scalar> value_;
};

constexpr double infinity = std::numeric_limits<double>::infinity();
constexpr double not_a_number = std::numeric_limits<double>::quiet_NaN();

using OptionalValue = std::optional<Value>;
using OptionalDType = std::optional<DType>;

// These broadcast and promote as PyTorch does; `/` is true division. `==` on values is identity.
Value operator+(Value a, const Operand& b);
Value operator-(Value a, const Operand& b);
Value operator*(Value a, const Operand& b);
Value operator/(Value a, const Operand& b);
Value operator+(const Scalar& a, Value b);
Value operator-(const Scalar& a, Value b);
Value operator*(const Scalar& a, Value b);
Value operator/(const Scalar& a, Value b);
Value operator-(Value x);
Value operator<(Value a, const Operand& b);
Value operator<=(Value a, const Operand& b);
Value operator>(Value a, const Operand& b);
Value operator>=(Value a, const Operand& b);
Value operator&(Value a, const Operand& b);
Value operator|(Value a, const Operand& b);
Value operator^(Value a, const Operand& b);
Value operator>>(Value a, const Operand& b);
Value operator~(Value x);

}  // namespace tensmith::ops
