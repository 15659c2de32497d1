#include "ops/scalar.h"

#include <cmath>

#include "ir/builder.h"
#include "ir/error.h"
#include "ops/arithmetic.h"
#include "ops/logic.h"
#include "ops/promotion.h"

namespace tensmith::ops {

DType Scalar::dtype() const {
  if (std::holds_alternative<bool>(value_)) return DType::boolean;
  if (std::holds_alternative<std::complex<double>>(value_)) return DType::c128;
  return std::holds_alternative<Expr>(value_) ? DType::i64 : DType::f64;
}

bool Scalar::is_constant() const { return dtype() != DType::i64 || integer().is_constant(); }

bool Scalar::equals(double number) const { return is_constant() && complex_number() == number; }

std::complex<double> Scalar::complex_number() const {
  const auto* pair = std::get_if<std::complex<double>>(&value_);
  return pair != nullptr ? *pair : number();
}

double Scalar::number() const {
  if (const double* number = std::get_if<double>(&value_)) return *number;
  if (const auto* pair = std::get_if<std::complex<double>>(&value_)) {
    if (pair->imag() != 0) {
      fail("expected a real number, but got complex(", pair->real(), ", ", pair->imag(), ")");
    }
    return pair->real();
  }
  if (!is_constant()) {
    fail("expected a number that is known when compiling, but got the run-time size ",
         to_string(integer()));
  }
  return static_cast<double>(integer().constant());
}

Expr Scalar::integer() const {
  if (const Expr* integer = std::get_if<Expr>(&value_)) return *integer;
  if (const bool* flag = std::get_if<bool>(&value_)) return *flag ? 1 : 0;
  const double number = this->number();
  if (std::isnan(number) || std::abs(number) >= 0x1p63) {
    fail("cannot convert ", number, " to an integer");
  }
  return static_cast<int64_t>(number);
}

Value Scalar::to_tensor(Graph& graph, DType dtype) const {
  if (!is_constant()) return to(prims::sizes(graph, DType::i64, {}, {integer()}), dtype);
  if (dtype == DType::boolean) return prims::constant(graph, dtype, int64_t{!equals(0)});
  if (is_complex(dtype)) {
    const Value real = prims::constant(graph, real_type(dtype), complex_number().real());
    return prims::apply(Prim::complex, {real, prims::full_like(real, complex_number().imag())});
  }
  if (is_float(dtype)) return prims::constant(graph, dtype, number());
  return prims::constant(graph, dtype, integer().constant());
}

Value Operand::to_tensor(Graph& graph, DType dtype) const {
  return tensor() != nullptr ? to(*tensor(), dtype) : scalar()->to_tensor(graph, dtype);
}

Value operator+(Value a, const Operand& b) { return add(a, b); }
Value operator-(Value a, const Operand& b) { return sub(a, b); }
Value operator*(Value a, const Operand& b) { return mul(a, b); }
Value operator/(Value a, const Operand& b) { return true_divide(a, b); }
Value operator+(const Scalar& a, Value b) { return add(a, b); }
Value operator-(const Scalar& a, Value b) { return sub(a, b); }
Value operator*(const Scalar& a, Value b) { return mul(a, b); }
Value operator/(const Scalar& a, Value b) { return true_divide(a, b); }
Value operator-(Value x) { return neg(x); }
Value operator<(Value a, const Operand& b) { return lt(a, b); }
Value operator<=(Value a, const Operand& b) { return le(a, b); }
Value operator>(Value a, const Operand& b) { return gt(a, b); }
Value operator>=(Value a, const Operand& b) { return ge(a, b); }
Value operator&(Value a, const Operand& b) { return bitwise_and(a, b); }
Value operator|(Value a, const Operand& b) { return bitwise_or(a, b); }
Value operator^(Value a, const Operand& b) { return bitwise_xor(a, b); }
Value operator>>(Value a, const Operand& b) { return bitwise_right_shift(a, b); }
Value operator~(Value x) { return bitwise_not(x); }

}  // namespace tensmith::ops
