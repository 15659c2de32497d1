#include "ops/transcendental.h"

#include <numbers>

#include "ops/arithmetic.h"
#include "ops/derivatives.h"
#include "ops/logic.h"
#include "ops/promotion.h"
#include "ops/registration.h"

namespace tensmith::ops {
namespace {

Value apply(Prim prim, Value x) { return elementwise(Promotion::to_float, prim, {x}); }

// exp(x) / 2, which is finite a little beyond the point where exp(x) overflows.
Value half_exp(Value x) {
  Value root = exp(0.5 * x);
  return 0.5 * root * root;
}

Value rsqrt_tangent(Value /*x*/, Value y, Value dx) { return dx * (-0.5 * y * y * y); }
DERIVATIVE("rsqrt", unary<rsqrt_tangent>);

Value exp2(Value x) { return pow(2.0, x); }
ATEN_OP(exp2, "exp2(Tensor self)");

// In double precision, so that a float32 power of the base gives a whole number.
Value logarithm(Value x, double log_of_base) {
  return to(log(to(x, DType::f64)) / log_of_base, float_type(x.dtype()));
}
ATEN_OP([](Value x) { return logarithm(x, std::numbers::ln2); }, "log2(Tensor self)");
ATEN_OP([](Value x) { return logarithm(x, std::numbers::ln10); }, "log10(Tensor self)");

}  // namespace

Value sqrt(Value x) { return apply(Prim::sqrt, x); }
ATEN_OP(sqrt, "sqrt(Tensor self)");

Value rsqrt(Value x) {
  return in_float(
      x, [](Value x) { return with_derivative("rsqrt", x, [](Value x) { return 1 / sqrt(x); }); });
}
ATEN_OP(rsqrt, "rsqrt(Tensor self)");

Value exp(Value x) { return apply(Prim::exp, x); }
ATEN_OP(exp, "exp(Tensor self)");

Value expm1(Value x) { return apply(Prim::expm1, x); }
ATEN_OP(expm1, "expm1(Tensor self)");

Value log(Value x) { return apply(Prim::log, x); }
ATEN_OP(log, "log(Tensor self)");

Value log1p(Value x) { return apply(Prim::log1p, x); }
ATEN_OP(log1p, "log1p(Tensor self)");

Value sin(Value x) { return apply(Prim::sin, x); }
ATEN_OP(sin, "sin(Tensor self)");

Value cos(Value x) { return apply(Prim::cos, x); }
ATEN_OP(cos, "cos(Tensor self)");

Value tan(Value x) {
  return in_float(x, [](Value x) { return sin(x) / cos(x); });
}
ATEN_OP(tan, "tan(Tensor self)");

// Near 0 the two exponentials would cancel.
Value sinh(Value x) {
  return in_float(x, [](Value x) {
    Value small = abs(x) < 1;
    Value near_zero = where(small, x, 0);
    return where(small, 0.5 * (expm1(near_zero) - expm1(-near_zero)), half_exp(x) - half_exp(-x));
  });
}
ATEN_OP(sinh, "sinh(Tensor self)");

Value cosh(Value x) {
  return in_float(x, [](Value x) { return half_exp(x) + half_exp(-x); });
}
ATEN_OP(cosh, "cosh(Tensor self)");

Value tanh(Value x) { return apply(Prim::tanh, x); }
ATEN_OP(tanh, "tanh(Tensor self)");

Value erf(Value x) { return apply(Prim::erf, x); }
ATEN_OP(erf, "erf(Tensor self)", "special_erf(Tensor self)");

}  // namespace tensmith::ops
