#include "ops/special.h"

#include <cmath>
#include <numbers>

#include "ops/activations.h"
#include "ops/arithmetic.h"
#include "ops/complex.h"
#include "ops/float_bits.h"
#include "ops/formulas.h"
#include "ops/logic.h"
#include "ops/promotion.h"
#include "ops/reductions.h"
#include "ops/registration.h"
#include "ops/transcendental.h"

namespace tensmith::ops {
namespace {

ATEN_OP([](Value x) { return pow(2.0, x); }, "special_exp2(Tensor self)");
ATEN_OP(expm1, "special_expm1(Tensor self)");
ATEN_OP(log1p, "special_log1p(Tensor self)");
ATEN_OP(softmax, "special_softmax(Tensor self, int dim, ScalarType? dtype=None)");
ATEN_OP(log_softmax, "special_log_softmax(Tensor self, int dim, *, ScalarType? dtype=None)");
ATEN_OP(logsumexp, "special_logsumexp(Tensor self, int[1] dim, bool keepdim=False)");

// Logarithms

// In the base exp(unit). Equal infinities have no difference.
Value log_of_sum(Value a, Value b, double unit) {
  const Value gap = where(eq(a, b), 0, abs(a - b));
  return maximum(a, b) + log1p(exp(gap * -unit)) * (1 / unit);
}

Value share_of_sum(Value own, Value other, double unit) { return sigmoid((own - other) * unit); }
template <bool in_base_two>
Tangents log_of_sum_rule(const Application& at, const Tangents& tangents) {
  constexpr double kUnit = in_base_two ? std::numbers::ln2 : 1;
  return by_slopes<[](Value a, Value b, Value) { return share_of_sum(a, b, kUnit); },
                   [](Value a, Value b, Value) { return share_of_sum(b, a, kUnit); }>(at, tangents);
}
DERIVATIVE("logaddexp", log_of_sum_rule<false>);
DERIVATIVE("logaddexp2", log_of_sum_rule<true>);

Value logaddexp2(Value a, Value b) {
  return real_function("logaddexp2", a, b,
                       [](Value a, Value b) { return log_of_sum(a, b, std::numbers::ln2); });
}
ATEN_OP(logaddexp2, "logaddexp2(Tensor self, Tensor other)");

Value times_logarithm(Value x, Value y, Value logarithm) {
  return where(eq(x, 0) & ~isnan(y), 0, x * logarithm);
}
DERIVATIVE("xlogy",
           by_slopes<[](Value x, Value y, Value) { return log(where(eq(x, 0) & (y <= 0), 1, y)); },
                     [](Value x, Value y, Value) { return x / y; }>);
DERIVATIVE(
    "xlog1py",
    by_slopes<[](Value x, Value y, Value) { return log1p(where(eq(x, 0) & (y <= -1), 0, y)); },
              [](Value x, Value y, Value) { return x / (y + 1); }>);

Value xlog1py(const Operand& x, const Operand& y) {
  return real_function("xlog1py", x, y,
                       [](Value x, Value y) { return times_logarithm(x, y, log1p(y)); });
}
ATEN_OP(xlog1py, "special_xlog1py(Tensor self, Tensor other)",
        "special_xlog1py.self_scalar(Scalar self, Tensor other)",
        "special_xlog1py.other_scalar(Tensor self, Scalar other)");

Value entr(Value x) {
  return real_function(
      "entr", x, [](Value x) { return where(x < 0, -infinity, where(eq(x, 0), 0, -x * log(x))); });
}
ATEN_OP(entr, "special_entr(Tensor self)");
DERIVATIVE("entr", by_slope<[](Value x, Value) { return -1 - log(x); }>);

DERIVATIVE("logit", by_slope<[](Value x, Value) {
             return where((x < 0) | (x > 1), not_a_number, 1 / (x * (1 - x)));
           }>);

// Near 0, the closed form would cancel.
Value sinc_slope(Value x, Value y) {
  const Value near_zero = abs(x) < 0.5;
  const Value u = where(near_zero, x, 0) * std::numbers::pi;
  const Value series = power_series(
      -u * u, 2.5, [](int k) { return (2 * k + 2) / std::tgamma(Precise{4} + 2 * k); });
  return where(near_zero, -std::numbers::pi * u * series,
               (cos(x * std::numbers::pi) - y) / where(near_zero, 1, x));
}
DERIVATIVE("sinc", by_slope<sinc_slope>);

// The error function and the normal distribution

// exp(factor x^2), for a factor that is a power of two. The square of x's leading bits is exact.
Value exp_of_square(Value x, double factor) {
  const Value size = minimum(abs(x), 40);
  const Value leading = trunc(size * 64) * (1.0 / 64);
  return exp(leading * leading * factor) * exp((size - leading) * (size + leading) * factor);
}

// Laplace's continued fraction takes over before the square's rounding matters.
Precise precise_erfcx(Precise x) {
  if (x < 3) return std::exp(x * x) * std::erfc(x);
  Precise denominator = x;
  for (int k = 100; k > 0; --k) denominator = x + k / (2 * denominator);
  return std::numbers::inv_sqrtpi_v<Precise> / denominator;
}

// (1 + 2x) erfcx(x) stays between 1 and 1.3, and is smooth in x / (x + 4).
Value erfcx_of_positive(Value x) {
  const Value finite = minimum(x, 1e18);
  const Value scaled = fitted(finite / (finite + 4), 0, 1, [](Precise t) {
    const Precise x = 4 * t / (1 - t);
    return (1 + 2 * x) * precise_erfcx(x);
  });
  return 0.5 * scaled / (x + 0.5);
}

// The probability beyond |x|, over exp(-x^2 / 2).
Value scaled_normal_tail(Value x) {
  return 0.5 * erfcx_of_positive(abs(x) * (std::numbers::sqrt2 / 2));
}

constexpr double kNormalPeak = std::numbers::inv_sqrtpi / std::numbers::sqrt2;

DERIVATIVE("erfc",
           by_slope<[](Value x, Value) { return -2 * std::numbers::inv_sqrtpi * exp(-x * x); }>);
DERIVATIVE("erfcx",
           by_slope<[](Value x, Value y) { return 2 * x * y - 2 * std::numbers::inv_sqrtpi; }>);

Value ndtr(Value x) {
  return real_function("ndtr", x, [](Value x) {
    const Value tail = scaled_normal_tail(x) * exp_of_square(x, -0.5);
    return where(x < 0, tail, 1 - tail);
  });
}
ATEN_OP(ndtr, "special_ndtr(Tensor self)");
DERIVATIVE("ndtr", by_slope<[](Value x, Value) { return kNormalPeak * exp(-0.5 * x * x); }>);

Value log_ndtr(Value x) {
  return real_function("log_ndtr", x, [](Value x) {
    const Value scaled = scaled_normal_tail(x);
    return where(x < 0, log(scaled) - 0.5 * x * x, log1p(-scaled * exp_of_square(x, -0.5)));
  });
}
ATEN_OP(log_ndtr, "special_log_ndtr(Tensor self)");

// The density over the probability. On the left, their exponentials cancel.
Value log_ndtr_slope(Value x, Value y) {
  const Value left = x < 0;
  const Value scaled = erfcx(where(left, x, 0) * (-std::numbers::sqrt2 / 2));
  return kNormalPeak * where(left, 2 / scaled, exp(where(left, 0, -0.5 * x * x - y)));
}
DERIVATIVE("log_ndtr", by_slope<log_ndtr_slope>);

// erfinv(x) for w = -log(1 - x^2), by Newton's method on the logarithm of erfc.
Precise precise_erfinv(Precise w) {
  const Precise goal = -w - std::log1p(std::sqrt(-std::expm1(-w)));
  Precise y = std::sqrt(w);
  for (int step = 0; step < 8; ++step) {
    const Precise scaled = precise_erfcx(y);
    y += (std::log(scaled) - y * y - goal) * scaled / (2 * std::numbers::inv_sqrtpi_v<Precise>);
  }
  return y;
}

// The caller computes w = -log(1 - x^2), which keeps the digits that x loses near 1.
Value erfinv_from(Value x, Value w) {
  constexpr double kMiddle = 6;
  const Value central = x * fitted(w, 0, kMiddle, [](Precise w) {
                          return precise_erfinv(w) / std::sqrt(-std::expm1(-w));
                        });
  // These bounds of w^(-1/4) reach from the smallest float64 to the middle.
  constexpr double kFar = 0.1875, kNear = 0.640625;
  const Value root = sqrt(w);
  const Value tail = root * fitted(maximum(rsqrt(root), kFar), kFar, kNear, [](Precise v) {
                       return precise_erfinv(1 / (v * v * v * v)) * v * v;
                     });
  return where(w < kMiddle, central, copysign(tail, x));
}

Value erfinv(Value x) {
  return real_function("erfinv", x,
                       [](Value x) { return erfinv_from(x, -log((1 - x) * (1 + x))); });
}
ATEN_OP(erfinv, "erfinv(Tensor self)", "special_erfinv(Tensor self)");
DERIVATIVE("erfinv",
           by_slope<[](Value, Value y) { return 0.5 / std::numbers::inv_sqrtpi * exp(y * y); }>);

Value ndtri(Value p) {
  return real_function("ndtri", p, [](Value p) {
    return std::numbers::sqrt2 * erfinv_from(2 * p - 1, -log(4 * p * (1 - p)));
  });
}
ATEN_OP(ndtri, "special_ndtri(Tensor self)");
DERIVATIVE("ndtri", by_slope<[](Value, Value y) { return 1 / kNormalPeak * exp(0.5 * y * y); }>);

}  // namespace

Value logaddexp(Value a, Value b) {
  if (!is_complex(result_type({a, b}))) {
    return real_function("logaddexp", a, b, [](Value a, Value b) { return log_of_sum(a, b, 1); });
  }
  return promoted(Promotion::to_float, {a, b}, [](const Values& v) {
    const Value second_leads = real(v[0]) < real(v[1]);
    const Value large = where(second_leads, v[1], v[0]), small = where(second_leads, v[0], v[1]);
    return large + log1p(exp(where(isinf(real(large)) & ~isnan(small), -infinity, small - large)));
  });
}
ATEN_OP(logaddexp, "logaddexp(Tensor self, Tensor other)");

Value xlogy(const Operand& x, const Operand& y) {
  return real_function("xlogy", x, y,
                       [](Value x, Value y) { return times_logarithm(x, y, log(y)); });
}
ATEN_OP(xlogy, "xlogy.Tensor(Tensor self, Tensor other)",
        "xlogy.Scalar_Self(Scalar self, Tensor other)",
        "xlogy.Scalar_Other(Tensor self, Scalar other)", "special_xlogy(Tensor self, Tensor other)",
        "special_xlogy.self_scalar(Scalar self, Tensor other)",
        "special_xlogy.other_scalar(Tensor self, Scalar other)");

Value logit(Value x, std::optional<double> eps) {
  require_real(x, "take the logit of");
  return in_float(x, [&](Value p) {
    if (eps && *eps >= 0) p = where(p < *eps, *eps, where(p > 1 - *eps, 1 - *eps, p));
    return with_derivative("logit", p, [](Value p) { return log(p / (1 - p)); });
  });
}
ATEN_OP(logit, "logit(Tensor self, float? eps=None)",
        "special_logit(Tensor self, float? eps=None)");

Value sinc(Value x) {
  if (is_complex(x.dtype())) {
    const Value angle = where(eq(x, 0), 1, x) * std::numbers::pi;
    return where(eq(x, 0), 1, sin(angle) / angle);
  }
  // Whole half turns are taken off exactly, so the zeros are exact too.
  return real_function("sinc", x, [](Value x) {
    const Value turns = round(x);
    const Value rest = where(eq(round(0.5 * turns), 0.5 * turns), x - turns, turns - x);
    return where(eq(x, 0), 1, sin(rest * std::numbers::pi) / (x * std::numbers::pi));
  });
}
ATEN_OP(sinc, "sinc(Tensor self)", "special_sinc(Tensor self)");

Value erfc(Value x) {
  return real_function("erfc", x, [](Value x) {
    const Value tail = erfcx_of_positive(abs(x)) * exp_of_square(x, -1);
    return where(x < 0, 2 - tail, tail);
  });
}
ATEN_OP(erfc, "erfc(Tensor self)", "special_erfc(Tensor self)");

Value erfcx(Value x) {
  return real_function("erfcx", x, [](Value x) {
    const Value mirrored = erfcx_of_positive(abs(x));
    return where(x < 0, 2 * exp_of_square(x, 1) - mirrored, mirrored);
  });
}
ATEN_OP(erfcx, "special_erfcx(Tensor self)");

}  // namespace tensmith::ops
