// Each function is a formula over the two parts, with its complex derivative as a rule.
#include "ops/complex_functions.h"

#include <numbers>

#include "ir/builder.h"
#include "ops/arithmetic.h"
#include "ops/complex.h"
#include "ops/creation.h"
#include "ops/derivatives.h"
#include "ops/inverse_functions.h"
#include "ops/logic.h"
#include "ops/shapes.h"
#include "ops/transcendental.h"

namespace tensmith::ops {
namespace {

// Beyond this, exp is taken of half the argument, twice: a small sine may keep the product finite.
constexpr double kLargeExponent = 80;
// Beyond this, tanh is 1 in double precision.
constexpr double kSaturatedTanh = 20;

Value times_i(Value z) { return complex(-imag(z), real(z)); }
Value over_i(Value z) { return complex(imag(z), -real(z)); }

// A product in which 0 outweighs infinity and NaN.
Value product_or_zero(Value a, Value b) {
  const auto tamed = [](Value factor, Value other) {
    return where(eq(other, 0) & ~isfinite(factor), copysign(full_like(factor, 1), factor), factor);
  };
  return tamed(a, b) * tamed(b, a);
}

// exp(|x|) is exp(|reduced|) * rest.
struct SplitExponent {
  Value reduced, rest;
};
SplitExponent split_exponent(Value x, Value large) {
  const Value reduced = where(large, 0.5 * x, x);
  return {reduced, where(large, exp(abs(reduced)), 1)};
}

Value sqrt_of_parts(Value x, Value y) {
  const Value large = maximum(abs(x), abs(y)) > 1;
  const Value scale = where(large, full_like(x, 0x1p-4), 0x1p60);
  const Value root = sqrt(0.5 * (abs(x * scale) + hypot(x * scale, y * scale)));
  const Value larger = where(isinf(y), infinity, where(large, root * 4, root * 0x1p-30));
  const Value smaller = where(eq(larger, 0) | isinf(y), larger, 0.5 * abs(y) / larger);
  const Value left = x < 0;
  return complex(where(left, smaller, larger), copysign(where(left, larger, smaller), y));
}

Value exp_of_parts(Value x, Value y) {
  const Value large = x > kLargeExponent;
  const Value factor = exp(where(large, 0.5 * x, x));
  const Value rest = where(large, factor, 1);
  y = where(eq(x, -infinity) & ~isfinite(y), 0, y);
  return complex(factor * cos(y) * rest, where(eq(y, 0), y, factor * sin(y) * rest));
}

Value expm1_of_parts(Value x, Value y) {
  const Value power = exp_of_parts(x, y);
  const Value half_sine = sin(0.5 * y);
  const Value near_zero = expm1(x) * cos(y) - 2 * half_sine * half_sine;
  return complex(where(abs(x) < 1, near_zero, real(power) - 1), imag(power));
}

// Near the unit circle, the logarithm of a rounded magnitude would lose most digits.
Value log_magnitude(Value x, Value y) {
  const Value a = maximum(abs(x), abs(y));
  const Value b = minimum(abs(x), abs(y));
  const Value ratio = where(eq(a, b), 1, b / a);
  const Value near_one = (a > 0.5) & (a < 1.5);
  const Value excess = where(near_one, (a - 1) * (a + 1) + b * b, ratio * ratio);
  return where(isinf(x) | isinf(y), infinity, where(near_one, 0, log(a)) + 0.5 * log1p(excess));
}

Value log_of_parts(Value x, Value y) { return complex(log_magnitude(x, y), atan2(y, x)); }

Value log1p_of_parts(Value x, Value y) {
  const Value small = (abs(x) < 0.5) & (abs(y) < 0.5);
  return complex(where(small, 0.5 * log1p(x * (2 + x) + y * y), log_magnitude(1 + x, y)),
                 atan2(y, 1 + x));
}

// first(x) cos y + i second(x) sin y
Value hyperbolic_of_parts(Value x, Value y, Value (*first)(Value), Value (*second)(Value)) {
  const SplitExponent split = split_exponent(x, abs(x) > kLargeExponent);
  const auto term = [&](Value growing, Value circular) {
    return product_or_zero(product_or_zero(growing, circular), split.rest);
  };
  return complex(term(first(split.reduced), cos(y)), term(second(split.reduced), sin(y)));
}
Value sinh_of_parts(Value x, Value y) { return hyperbolic_of_parts(x, y, sinh, cosh); }
Value cosh_of_parts(Value x, Value y) { return hyperbolic_of_parts(x, y, cosh, sinh); }

Value tanh_of_parts(Value x, Value y) {
  y = where(isinf(x) & ~isfinite(y), 0, y);
  const Value saturated = (abs(x) > kSaturatedTanh) & isfinite(y);
  const Value growing = sinh(x);
  const Value circular = cos(y);
  const Value divisor = growing * growing + circular * circular;
  const Value scale = where(saturated, 4 * exp(-2 * abs(x)), 1 / divisor);
  return complex(where(saturated, sign(x), where(eq(x, 0), x, growing * cosh(x) * scale)),
                 product_or_zero(sin(y) * circular, scale));
}

// These three are Kahan's formulas, whose square roots put the cuts in the right places.

Value asin_of_parts(Value x, Value y) {
  const Value a = sqrt_of_parts(1 - x, -y);
  const Value b = sqrt_of_parts(1 + x, y);
  return complex(atan2(x, product_or_zero(real(a), real(b)) - product_or_zero(imag(a), imag(b))),
                 asinh(product_or_zero(real(a), imag(b)) - product_or_zero(imag(a), real(b))));
}

Value acos_of_parts(Value x, Value y) {
  const Value a = sqrt_of_parts(1 - x, -y);
  const Value b = sqrt_of_parts(1 + x, y);
  return complex(2 * atan2(real(a), real(b)),
                 asinh(product_or_zero(real(b), imag(a)) - product_or_zero(imag(b), real(a))));
}

Value acosh_of_parts(Value x, Value y) {
  const Value a = sqrt_of_parts(x - 1, y);
  const Value b = sqrt_of_parts(x + 1, y);
  return complex(asinh(product_or_zero(real(a), real(b)) + product_or_zero(imag(a), imag(b))),
                 2 * atan2(imag(a), real(b)));
}

// The function is odd, so the real part is found on the right half of the plane.
Value atanh_of_parts(Value x, Value y) {
  const Value right = abs(x);
  const Value to_pole = hypot(1 - right, y);
  const Value near_pole = 0.5 * (log(hypot(1 + right, y)) - log(to_pole));
  const Value elsewhere = 0.25 * log1p(4 * (right / to_pole) / to_pole);
  const Value phase = 0.5 * atan2(y, 0.5 * ((1 - x) * (1 + x) - y * y));
  const Value far = isinf(to_pole);
  return complex(copysign(where(far, 0, where(to_pole < 0.5, near_pole, elsewhere)), x),
                 where(far & ~isnan(y), copysign(full_like(y, std::numbers::pi / 2), y), phase));
}

Value of_parts(const char* name, Value z, Value (*formula)(Value x, Value y)) {
  return with_derivative(name, z, [&](Value z) { return formula(real(z), imag(z)); });
}

// The derivative of an analytic function w = f(z).
#define ANALYTIC(name, tangent)                                                              \
  DERIVATIVE(name, unary<+[]([[maybe_unused]] Value z, [[maybe_unused]] Value w, Value dz) { \
               return tangent;                                                               \
             }>)
ANALYTIC("complex_sqrt", dz / (w + w));
ANALYTIC("complex_exp", mul(dz, w));
ANALYTIC("complex_expm1", mul(dz, w + 1));
ANALYTIC("complex_log", dz / z);
ANALYTIC("complex_log1p", dz / (z + 1));
ANALYTIC("complex_sinh", mul(dz, complex_cosh(z)));
ANALYTIC("complex_cosh", mul(dz, complex_sinh(z)));
ANALYTIC("complex_tanh", mul(dz, 1 - square(w)));
ANALYTIC("complex_asin", dz / complex_sqrt(1 - square(z)));
ANALYTIC("complex_acos", -dz / complex_sqrt(1 - square(z)));
ANALYTIC("complex_asinh", dz / complex_sqrt(square(z) + 1));
ANALYTIC("complex_acosh", dz / complex_sqrt(z + 1) / complex_sqrt(z - 1));
ANALYTIC("complex_atanh", dz / (1 - square(z)));
#undef ANALYTIC

Value magnitude_tangent(Value z, Value /*magnitude*/, Value dz) {
  const Value direction = complex_sign(z);
  return real(dz) * real(direction) + imag(dz) * imag(direction);
}
DERIVATIVE("complex_abs", unary<magnitude_tangent>);

// Only the part of dz across the direction turns it.
Value direction_tangent(Value z, Value direction, Value dz) {
  const Value zero = eq(z, 0);
  return where(zero, 0, times_i(direction) * imag(dz / where(zero, 1, z)));
}
DERIVATIVE("complex_sign", unary<direction_tangent>);

Tangents complex_power_tangent(const Application& at, const Tangents& tangents) {
  const Value base = at.operands[0];
  const Value exponent = at.operands[1];
  OptionalValue total;
  if (const OptionalValue& tangent = tangents[0]) {
    total = *tangent * where(eq(exponent, 0), 0, exponent * complex_pow(base, exponent - 1));
  }
  if (const OptionalValue& tangent = tangents[1]) {
    const Value flat = eq(base, 0) & eq(imag(exponent), 0) & (real(exponent) >= 0);
    total = plus(total, *tangent * where(flat, 0, at.results[0] * complex_log(base)));
  }
  return {total};
}
DERIVATIVE("complex_pow", complex_power_tangent);

}  // namespace

Value complex_abs(Value z) { return of_parts("complex_abs", z, hypot); }

Value complex_sign(Value z) {
  return of_parts("complex_sign", z, [](Value x, Value y) {
    const Value magnitude = hypot(x, y);
    return where(eq(magnitude, 0), 0, complex(x / magnitude, y / magnitude));
  });
}

Value complex_sqrt(Value z) { return of_parts("complex_sqrt", z, sqrt_of_parts); }
Value complex_exp(Value z) { return of_parts("complex_exp", z, exp_of_parts); }
Value complex_expm1(Value z) { return of_parts("complex_expm1", z, expm1_of_parts); }
Value complex_log(Value z) { return of_parts("complex_log", z, log_of_parts); }
Value complex_log1p(Value z) { return of_parts("complex_log1p", z, log1p_of_parts); }

Value complex_pow(Value base, Value exponent) {
  return prims::composite(
      "complex_pow", broadcast_tensors({base, exponent}), {},
      [](const Values& v) { return Values{complex_exp(v[1] * complex_log(v[0]))}; })[0];
}

Value complex_sinh(Value z) { return of_parts("complex_sinh", z, sinh_of_parts); }
Value complex_cosh(Value z) { return of_parts("complex_cosh", z, cosh_of_parts); }
Value complex_tanh(Value z) { return of_parts("complex_tanh", z, tanh_of_parts); }
Value complex_sin(Value z) { return over_i(complex_sinh(times_i(z))); }
Value complex_cos(Value z) { return complex_cosh(times_i(z)); }
Value complex_tan(Value z) { return over_i(complex_tanh(times_i(z))); }

Value complex_asin(Value z) { return of_parts("complex_asin", z, asin_of_parts); }
Value complex_acos(Value z) { return of_parts("complex_acos", z, acos_of_parts); }
Value complex_acosh(Value z) { return of_parts("complex_acosh", z, acosh_of_parts); }
Value complex_atanh(Value z) { return of_parts("complex_atanh", z, atanh_of_parts); }
Value complex_atan(Value z) { return over_i(complex_atanh(times_i(z))); }

Value complex_asinh(Value z) {
  return of_parts("complex_asinh", z,
                  [](Value x, Value y) { return over_i(asin_of_parts(-y, x)); });
}

}  // namespace tensmith::ops
