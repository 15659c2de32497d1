#include "codegen/tracked.h"

#include <algorithm>
#include <cmath>

#include "ir/builder.h"

namespace tensmith::testing {
namespace {

// What a division or a transcendental function may lose, in roundoffs of the compute type.
constexpr double kFunctionRoundoffs = 12;

// The result of an operation that gives whole numbers for whole numbers.
Tracked rounded(Value value, double magnitude, double error) {
  if (!is_float(value.dtype())) return {value};
  const double rounding = magnitude * unit_roundoff(value.dtype());
  return {value, std::max(magnitude, 1.0), error == 0 && rounding <= 1 ? 0 : error + rounding};
}

Tracked approximated(Value value, double magnitude, double error) {
  const double lost = kFunctionRoundoffs * unit_roundoff(compute_type(value.dtype()));
  return rounded(value, magnitude, error + (magnitude * lost));
}

double product_error(const Tracked& a, const Tracked& b) {
  return (a.error * b.magnitude) + (b.error * a.magnitude) + (a.error * b.error);
}

}  // namespace

double unit_roundoff(DType dtype) {
  if (dtype == DType::bf16) return 0x1p-8;
  if (dtype == DType::f16) return 0x1p-11;
  return dtype == DType::f32 ? 0x1p-24 : 0x1p-53;
}

Tracked either(Value value, const Tracked& a, const Tracked& b) {
  return {value, std::max(a.magnitude, b.magnitude), std::max(a.error, b.error)};
}

// Rounding errors are independent enough to grow with the root of their number.
Tracked summed(Value value, double magnitude, double error, int64_t terms) {
  const auto count = static_cast<double>(std::max<int64_t>(terms, 1));
  Tracked sum = rounded(value, magnitude * count, error * count);
  if (!sum.is_exact()) sum.error += std::sqrt(count) * sum.magnitude * unit_roundoff(value.dtype());
  return sum;
}

Tracked summed_products(Value value, const Tracked& a, const Tracked& b, int64_t terms) {
  return summed(value, a.magnitude * b.magnitude, product_error(a, b), terms);
}

Tracked splat(const Tracked& like, int64_t number) {
  return {prims::full(like.value.graph(), {like.dtype(), like.shape()}, number),
          std::max(std::abs(static_cast<double>(number)), 1.0)};
}

Tracked convert(const Tracked& x, DType dtype) {
  if (x.dtype() == dtype) return x;
  const Value value = prims::convert(x.value, dtype);
  if (!is_float(dtype)) return {value};
  const double roundoff = unit_roundoff(dtype);
  if (x.dtype() == DType::boolean) return {value};
  if (!is_float(x.dtype())) return {value, std::ldexp(1.0, bit_width(x.dtype()))};
  // An explicit cast of an exact number rounds in just one way.
  const double magnitude = x.magnitude * roundoff <= 1 ? x.magnitude : x.magnitude * (1 + roundoff);
  return {value, magnitude, x.is_exact() ? 0 : x.error + (magnitude * roundoff)};
}

Tracked where(const Tracked& condition, const Tracked& a, const Tracked& b) {
  return either(prims::apply(Prim::where, {condition.value, a.value, b.value}), a, b);
}

Tracked apply(Prim prim, const Tracked& x) {
  const Value value = prims::apply(prim, {x.value});
  switch (prim) {
    case Prim::neg:
    case Prim::abs:
    case Prim::bitwise_not:
      return x.as(value);
    case Prim::sqrt:
    case Prim::log:
    case Prim::log1p:
      return approximated(value, std::sqrt(x.magnitude), x.error);
    default:
      return approximated(value, 1, 1.2 * x.error);  // erf is the steepest
  }
}

Tracked apply(Prim prim, const Tracked& a, const Tracked& b) {
  const Value value = prims::apply(prim, {a.value, b.value});
  if (!is_float(value.dtype())) return {value};
  switch (prim) {
    case Prim::add:
    case Prim::sub:
      return rounded(value, a.magnitude + b.magnitude, a.error + b.error);
    case Prim::mul:
      return rounded(value, a.magnitude * b.magnitude, product_error(a, b));
    case Prim::div:
      return approximated(value, a.magnitude, a.error + (a.magnitude * b.error));
    default:
      return either(value, a, b);
  }
}

}  // namespace tensmith::testing
