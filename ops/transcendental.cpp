#include "ops/transcendental.h"

#include <numbers>

#include "ops/arithmetic.h"
#include "ops/complex.h"
#include "ops/complex_functions.h"
#include "ops/derivatives.h"
#include "ops/logic.h"
#include "ops/promotion.h"
#include "ops/registration.h"

namespace tensmith::ops {
namespace {

Value real_or_complex(Prim prim, Value (*complex_form)(Value), Value x) {
  return is_complex(x.dtype()) ? complex_form(x) : elementwise(Promotion::to_float, prim, {x});
}

// exp(x) / 2, which is finite a little beyond the point where exp(x) overflows.
Value half_exp(Value x) {
  Value root = exp(0.5 * x);
  return 0.5 * root * root;
}

Value rsqrt_tangent(Value /*x*/, Value y, Value dx) { return dx * (-0.5 * y * y * y); }
DERIVATIVE("rsqrt", unary<rsqrt_tangent>);

Value exp2(Value x) {
  if (!is_complex(x.dtype())) return pow(2.0, x);
  return exp(on_each_part(x, [](Value y) { return y * std::numbers::ln2; }));
}
ATEN_OP(exp2, "exp2(Tensor self)");

// In double precision, so that a float32 power of the base gives a whole number.
Value logarithm(Value x, double log_of_base) {
  if (is_complex(x.dtype())) return on_each_part(log(x), [&](Value y) { return y / log_of_base; });
  return to(log(to(x, DType::f64)) / log_of_base, float_type(x.dtype()));
}
ATEN_OP([](Value x) { return logarithm(x, std::numbers::ln2); }, "log2(Tensor self)");
ATEN_OP([](Value x) { return logarithm(x, std::numbers::ln10); }, "log10(Tensor self)");

}  // namespace

Value sqrt(Value x) { return real_or_complex(Prim::sqrt, complex_sqrt, x); }
ATEN_OP(sqrt, "sqrt(Tensor self)");

Value rsqrt(Value x) {
  return in_float(
      x, [](Value x) { return with_derivative("rsqrt", x, [](Value x) { return 1 / sqrt(x); }); });
}
ATEN_OP(rsqrt, "rsqrt(Tensor self)");

Value exp(Value x) { return real_or_complex(Prim::exp, complex_exp, x); }
ATEN_OP(exp, "exp(Tensor self)");

Value expm1(Value x) { return real_or_complex(Prim::expm1, complex_expm1, x); }
ATEN_OP(expm1, "expm1(Tensor self)");

Value log(Value x) { return real_or_complex(Prim::log, complex_log, x); }
ATEN_OP(log, "log(Tensor self)");

Value log1p(Value x) { return real_or_complex(Prim::log1p, complex_log1p, x); }
ATEN_OP(log1p, "log1p(Tensor self)");

Value sin(Value x) { return real_or_complex(Prim::sin, complex_sin, x); }
ATEN_OP(sin, "sin(Tensor self)");

Value cos(Value x) { return real_or_complex(Prim::cos, complex_cos, x); }
ATEN_OP(cos, "cos(Tensor self)");

Value tan(Value x) {
  if (is_complex(x.dtype())) return complex_tan(x);
  return in_float(x, [](Value x) { return sin(x) / cos(x); });
}
ATEN_OP(tan, "tan(Tensor self)");

// Near 0 the two exponentials would cancel.
Value sinh(Value x) {
  if (is_complex(x.dtype())) return complex_sinh(x);
  return in_float(x, [](Value x) {
    Value small = abs(x) < 1;
    Value near_zero = where(small, x, 0);
    return where(small, 0.5 * (expm1(near_zero) - expm1(-near_zero)), half_exp(x) - half_exp(-x));
  });
}
ATEN_OP(sinh, "sinh(Tensor self)");

Value cosh(Value x) {
  if (is_complex(x.dtype())) return complex_cosh(x);
  return in_float(x, [](Value x) { return half_exp(x) + half_exp(-x); });
}
ATEN_OP(cosh, "cosh(Tensor self)");

Value tanh(Value x) { return real_or_complex(Prim::tanh, complex_tanh, x); }
ATEN_OP(tanh, "tanh(Tensor self)");

Value erf(Value x) { return elementwise(Promotion::to_float, Prim::erf, {x}); }
ATEN_OP(erf, "erf(Tensor self)", "special_erf(Tensor self)");

}  // namespace tensmith::ops
