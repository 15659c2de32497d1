// The Bessel functions of the orders 0 and 1, and Airy's function. Each is a series near 0, and
// further out its asymptotic form times a fit in 1 / x.
#include <cmath>
#include <complex>
#include <numbers>

#include "ops/arithmetic.h"
#include "ops/complex.h"
#include "ops/float_bits.h"
#include "ops/formulas.h"
#include "ops/logic.h"
#include "ops/promotion.h"
#include "ops/registration.h"
#include "ops/special.h"
#include "ops/transcendental.h"

namespace tensmith::ops {
namespace {

// K(z) over sqrt(pi / 2z) exp(-z), at z = 1 / w: the mean of (1 + t w / 2)^(order - 1/2) where t
// has a gamma distribution. The substitution t = exp(u - exp(-u)) makes the trapezoidal rule exact
// to rounding. At w = i / x this is P + iQ, the amplitudes of the oscillating functions.
std::complex<Precise> hankel_factor(Precise order, std::complex<Precise> w) {
  std::complex<Precise> total = 0;
  Precise weights = 0;
  for (int step = -38; step <= 34; ++step) {
    const Precise u = step / Precise{8};
    const Precise t = std::exp(u - std::exp(-u));
    const Precise weight = std::exp((order + 0.5) * std::log(t) - t) * (1 + std::exp(-u));
    const std::complex<Precise> base = Precise{1} + t / 2 * w;
    total += std::polar(weight * std::exp((order - 0.5) / 2 * std::log(std::norm(base))),
                        (order - 0.5) * std::arg(base));
    weights += weight;
  }
  return total / weights;
}

Value decaying_amplitude(Precise order, Value x, double from) {
  return fitted(1 / x, 0, 1 / from, [&](Precise w) { return hankel_factor(order, w).real(); });
}

struct Amplitudes {
  Value p, q;
};

Amplitudes oscillating_amplitudes(Precise order, Value x, double from) {
  const Value inverse = 1 / x;
  const auto factor = [&](Precise s) { return hankel_factor(order, {0, std::sqrt(s)}); };
  const auto fit = [&](Reference part) {
    return fitted(inverse * inverse, 0, 1 / (from * from), part);
  };
  return {fit([&](Precise s) { return factor(s).real(); }),
          inverse * fit([&](Precise s) { return factor(s).imag() / std::sqrt(s); })};
}

// The series of all four kinds are in z = x^2 / 4, with a factor (x / 2)^order.
template <int order>
Precise regular_coefficient(int k) {
  return 1 / (std::tgamma(Precise{1} + k) * std::tgamma(Precise{1} + k + order));
}

// Those of the second kinds have the mean of digamma(k + 1) and digamma(k + order + 1) in addition.
template <int order>
Precise singular_coefficient(int k) {
  Precise mean = Precise{order} / (2 * k + 2) - std::numbers::egamma_v<Precise>;
  for (int j = 1; j <= k; ++j) mean += Precise{1} / j;
  return mean * regular_coefficient<order>(k);
}

template <int order>
Value times_half_power(Value series, Value x) {
  return order == 0 ? series : series * (0.5 * x);
}

// J and Y

constexpr double kOscillatingFrom = 4;

Value alternating_series(Value x, Coefficient coefficient) {
  return fitted(0.25 * x * x, 0, kOscillatingFrom * kOscillatingFrom / 4,
                [&](Precise z) { return power_series(-z, coefficient); });
}

// The phase is x - (2 order + 1) pi / 4, which is turned without rounding x.
template <int order, bool second_kind>
Value oscillating_bessel(Value x) {
  const auto [p, q] = oscillating_amplitudes(order, x, kOscillatingFrom);
  const Value plus = sin(x) + cos(x), minus = sin(x) - cos(x);
  const Value cosine = order == 0 ? plus : minus, sine = order == 0 ? minus : -plus;
  return (second_kind ? p * sine + q * cosine : p * cosine - q * sine) *
         (std::numbers::inv_sqrtpi / sqrt(x));
}

template <int order>
Value bessel_j(Value x) {
  return real_function(order == 0 ? "bessel_j0" : "bessel_j1", x, [](Value x) {
    const Value far = oscillating_bessel<order, false>(abs(x));
    return where(abs(x) < kOscillatingFrom,
                 times_half_power<order>(alternating_series(x, regular_coefficient<order>), x),
                 order == 0 ? far : where(x < 0, -far, far));
  });
}
ATEN_OP(bessel_j<0>, "special_bessel_j0(Tensor self)");
ATEN_OP(bessel_j<1>, "special_bessel_j1(Tensor self)");

template <int order>
Value bessel_y(Value x) {
  return real_function(order == 0 ? "bessel_y0" : "bessel_y1", x, [](Value x) {
    const Value series =
        (log(x) - std::numbers::ln2) * alternating_series(x, regular_coefficient<order>) -
        alternating_series(x, singular_coefficient<order>);
    const Value near = order == 0 ? series : times_half_power<order>(series, x) - 1 / x;
    return where(eq(x, 0), -infinity,
                 where(x < kOscillatingFrom, near * (2 * std::numbers::inv_pi),
                       oscillating_bessel<order, true>(x)));
  });
}
ATEN_OP(bessel_y<0>, "special_bessel_y0(Tensor self)");
ATEN_OP(bessel_y<1>, "special_bessel_y1(Tensor self)");

// The slope of a function y of order 1 that starts as x / 2, from the terms that are not y / x.
Value first_order_slope(Value x, Value y, absl::FunctionRef<Value(Value)> others) {
  const Value tiny = abs(x) <= float_epsilon(x.dtype());
  const Value safe = where(tiny, 1, x);
  return where(tiny, 0.5, others(safe) - y / safe);
}

DERIVATIVE("bessel_j0", by_slope<[](Value x, Value) { return -bessel_j<1>(x); }>);
DERIVATIVE("bessel_j1",
           by_slope<[](Value x, Value y) { return first_order_slope(x, y, bessel_j<0>); }>);
DERIVATIVE("bessel_y0", by_slope<[](Value x, Value) { return -bessel_y<1>(x); }>);
DERIVATIVE(
    "bessel_y1",
    by_slope<[](Value x, Value y) { return where(eq(x, 0), infinity, bessel_y<0>(x) - y / x); }>);

// I and K

enum class BesselScale : uint8_t { plain, exponential };

// exp(-x) I(x) is the mean of exp(-2x sin^2(t / 2)) cos(order t) around a circle.
Precise precise_scaled_bessel_i(int order, Precise x) {
  const int points = 32 + static_cast<int>(8 * std::sqrt(x));
  Precise total = 0;
  for (int i = 0; i < points; ++i) {
    const Precise angle = (i + 0.5) * std::numbers::pi_v<Precise> / points;
    const Precise sine = std::sin(angle / 2);
    if (x * sine * sine > 30) break;
    total += std::exp(-2 * x * sine * sine) * std::cos(order * angle);
  }
  return total / points;
}

template <int order, BesselScale scaling>
Value bessel_i_formula(Value x) {
  constexpr double kFar = 8;
  const Value size = abs(x);
  const Value near = times_half_power<order>(
      power_series(0.25 * x * x, kFar * kFar / 4, regular_coefficient<order>), size);
  const Value far =
      fitted(1 / size, 0, 1 / kFar,
             [](Precise w) { return precise_scaled_bessel_i(order, 1 / w) / std::sqrt(w); }) /
      sqrt(size);
  const Value value = scaling == BesselScale::plain ? where(size < kFar, near, exp(size) * far)
                                                    : where(size < kFar, exp(-size) * near, far);
  return order == 0 ? value : copysign(value, x);
}

Value i0(Value x) { return real_function("i0", x, bessel_i_formula<0, BesselScale::plain>); }
ATEN_OP(i0, "i0(Tensor self)", "special_i0(Tensor self)",
        "special_modified_bessel_i0(Tensor self)");

Value i1(Value x) { return real_function("i1", x, bessel_i_formula<1, BesselScale::plain>); }
ATEN_OP(i1, "special_i1(Tensor self)", "special_modified_bessel_i1(Tensor self)");

Value i1e(Value x) {
  return real_function("i1e", x, bessel_i_formula<1, BesselScale::exponential>);
}
ATEN_OP(i1e, "special_i1e(Tensor self)");

DERIVATIVE("i0", by_slope<[](Value x, Value) { return i1(x); }>);
DERIVATIVE("i1", by_slope<[](Value x, Value y) { return first_order_slope(x, y, i0); }>);
DERIVATIVE("i0e", by_slope<[](Value x, Value y) { return i1e(x) - sign(x) * y; }>);
DERIVATIVE("i1e", by_slope<[](Value x, Value y) {
             return first_order_slope(x, y, [&](Value x) { return i0e(x) - sign(x) * y; });
           }>);

template <int order, BesselScale scaling>
Value bessel_k_formula(Value x) {
  constexpr double kFar = 1.25;  // beyond, the two series would cancel
  const auto series = [&](Coefficient coefficient) {
    return power_series(0.25 * x * x, kFar * kFar / 4, coefficient);
  };
  const Value sum = series(singular_coefficient<order>) -
                    (log(x) - std::numbers::ln2) * series(regular_coefficient<order>);
  const Value near = order == 0 ? sum : 1 / x - times_half_power<order>(sum, x);
  const Value far =
      decaying_amplitude(order, x, kFar) * (std::sqrt(std::numbers::pi / 2) / sqrt(x));
  return where(eq(x, 0), infinity,
               scaling == BesselScale::plain ? where(x < kFar, near, exp(-x) * far)
                                             : where(x < kFar, exp(x) * near, far));
}

Value k0(Value x) { return real_function("k0", x, bessel_k_formula<0, BesselScale::plain>); }
ATEN_OP(k0, "special_modified_bessel_k0(Tensor self)");

Value k1(Value x) { return real_function("k1", x, bessel_k_formula<1, BesselScale::plain>); }
ATEN_OP(k1, "special_modified_bessel_k1(Tensor self)");

DERIVATIVE("k0", by_slope<[](Value x, Value) { return -k1(x); }>);
DERIVATIVE("k1", by_slope<[](Value x, Value y) { return -k0(x) - y / x; }>);

// The rest have no derivative in PyTorch.

template <Value (*formula)(Value)>
Value without_derivative(Value x) {
  require_real(x, "take a Bessel function of");
  return in_float(detach(x), formula);
}
ATEN_OP(without_derivative<bessel_k_formula<0, BesselScale::exponential>>,
        "special_scaled_modified_bessel_k0(Tensor x)");
ATEN_OP(without_derivative<bessel_k_formula<1, BesselScale::exponential>>,
        "special_scaled_modified_bessel_k1(Tensor x)");

Value spherical_bessel_j0(Value x) { return where(isinf(x), 0, where(eq(x, 0), 1, sin(x) / x)); }
ATEN_OP(without_derivative<spherical_bessel_j0>, "special_spherical_bessel_j0(Tensor x)");

// The two solutions of y'' = x y at 0, each a series in x^3.
Precise precise_airy(Precise x) {
  const auto solution = [&](Precise b) {
    return power_series(
               x * x * x / 9,
               [&](int k) { return 1 / (std::tgamma(Precise{1} + k) * std::tgamma(b + k)); }) /
           std::pow(Precise{3}, b);
  };
  return solution(Precise{2} / 3) - x * solution(Precise{4} / 3);
}

// Far from 0, it is a Bessel function of order 1/3 of a phase, which needs float64.
Value airy_ai(Value given) {
  constexpr double kLeft = 2.5, kRight = 1.5;
  constexpr Precise kOrder = Precise{1} / 3;
  const auto phase_at = [](double size) { return size * std::sqrt(size) / 1.5; };
  const Value x = to(given, DType::f64);
  const Value root = sqrt(abs(x));
  const Value phase = abs(x) * root / 1.5;
  const auto [p, q] = oscillating_amplitudes(kOrder, phase, phase_at(kLeft));
  const Value left = ((p + q) * cos(phase) + (p - q) * sin(phase)) * (std::numbers::sqrt2 / 2);
  const Value right = 0.5 * exp(-phase) * decaying_amplitude(kOrder, phase, phase_at(kRight));
  const Value far = where(x < 0, left, right) * (std::numbers::inv_sqrtpi / sqrt(root));
  const Value near = fitted(-x, -kRight, kLeft, [](Precise t) { return precise_airy(-t); });
  return to(where(isinf(x), not_a_number, where((x > -kLeft) & (x < kRight), near, far)),
            given.dtype());
}
ATEN_OP(without_derivative<airy_ai>, "special_airy_ai(Tensor x)");

}  // namespace

Value i0e(Value x) {
  return real_function("i0e", x, bessel_i_formula<0, BesselScale::exponential>);
}
ATEN_OP(i0e, "special_i0e(Tensor self)");

}  // namespace tensmith::ops
