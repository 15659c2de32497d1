// The logarithm of the gamma function and its derivatives, Hurwitz's zeta function, and the
// incomplete gamma functions.
#include <array>
#include <cmath>
#include <numbers>

#include "ir/builder.h"
#include "ir/error.h"
#include "ops/arithmetic.h"
#include "ops/complex.h"
#include "ops/creation.h"
#include "ops/formulas.h"
#include "ops/logic.h"
#include "ops/promotion.h"
#include "ops/reductions.h"
#include "ops/registration.h"
#include "ops/shapes.h"
#include "ops/special.h"
#include "ops/transcendental.h"
#include "ops/views.h"

namespace tensmith::ops {
namespace {

constexpr int kBernoulliTerms = 12;
constexpr double kStirlingFrom = 3;           // below, the fits around the roots serve
constexpr Precise kPreciseStirlingFrom = 20;  // where the asymptotic series is exact to rounding

// B(2k) / (2k)!, for k from 1.
Precise scaled_bernoulli(int k) {
  static const auto numbers = [] {
    std::array<Precise, kBernoulliTerms + 1> b = {0, Precise{1} / 12};
    for (int n = 2; n <= kBernoulliTerms; ++n) {
      for (int j = 1; j < n; ++j) b[n] -= b[j] * b[n - j] / (2 * n + 1);
    }
    return b;
  }();
  return numbers.at(k);
}

// lgamma(x) - (x - 1/2) log(x) + x - log(2 pi) / 2
Precise precise_stirling_rest(Precise x) {
  Precise sum = 0;
  while (x < kPreciseStirlingFrom) {
    sum += (x + 0.5) * std::log1p(1 / x) - 1;
    ++x;
  }
  for (int k = 1; k <= kBernoulliTerms; ++k) {
    sum += scaled_bernoulli(k) * std::tgamma(Precise{2} * k - 1) / std::pow(x, 2 * k - 1);
  }
  return sum;
}

// log(x) - 1 / 2x - digamma(x)
Precise precise_digamma_rest(Precise x) {
  Precise sum = 0;
  while (x < kPreciseStirlingFrom) {
    sum += (1 / x + 1 / (x + 1)) / 2 - std::log1p(1 / x);
    ++x;
  }
  for (int k = 1; k <= kBernoulliTerms; ++k) {
    sum += scaled_bernoulli(k) * std::tgamma(Precise{2} * k) / std::pow(x, 2 * k);
  }
  return sum;
}

Precise precise_digamma(Precise x) { return std::log(x) - 0.5 / x - precise_digamma_rest(x); }

Value stirling_rest(Value x) {
  const Value inverse = 1 / x;
  return inverse * fitted(inverse * inverse, 0, 1 / (kStirlingFrom * kStirlingFrom), [](Precise s) {
           return precise_stirling_rest(1 / std::sqrt(s)) / std::sqrt(s);
         });
}

// lgamma(1 + t) for t in [0, 2], with its roots as factors.
Value lgamma_of_one_plus(Value t) {
  return t * (t - 1) *
         fitted(t, 0, 2, [](Precise t) { return std::lgamma(1 + t) / (t * (t - 1)); });
}

Value lgamma_of_positive(Value x) {
  const Value small = x < 1;
  const Value shifted = lgamma_of_one_plus(where(small, x, x - 1));
  const Value stirling =
      (x - 0.5) * (log(x) - 1) + (stirling_rest(x) + (std::log(2 * std::numbers::pi) - 1) / 2);
  return where(x < kStirlingFrom, where(small, shifted - log(x), shifted), stirling);
}

Value is_gamma_pole(Value x) { return (x <= 0) & eq(x, floor(x)); }

Value digamma_of_positive(Value x) {
  static const Precise root = [] {
    Precise x = 1.5;  // the slope is near 1 around it
    for (int step = 0; step < 20; ++step) x -= precise_digamma(x);
    return x;
  }();
  // The root in two parts, of which the first is subtracted exactly.
  const double leading = std::round(static_cast<double>(root - 1) * 4096) / 4096;
  const Value small = x < 1;
  const Value t = where(small, x, x - 1);
  const Value shifted =
      (t - leading - static_cast<double>(root - 1 - leading)) *
      fitted(t, 0, 2, [](Precise t) { return precise_digamma(1 + t) / (1 + t - root); });
  const Value inverse = 1 / x;
  const Value square = inverse * inverse;
  const Value rest = fitted(square, 0, 1 / (kStirlingFrom * kStirlingFrom),
                            [](Precise s) { return precise_digamma_rest(1 / std::sqrt(s)) / s; });
  return where(x < kStirlingFrom, where(small, shifted - inverse, shifted),
               log(x) - (0.5 * inverse + square * rest));
}

Value digamma(Value x) {
  return real_function("digamma", x, [](Value x) {
    const Value negative = x < 0;
    const Value value = digamma_of_positive(where(negative, 1 - x, x));
    const Value rest = x - round(x);
    const Value cotangent =
        sin((0.5 - abs(rest)) * std::numbers::pi) / sin(rest * std::numbers::pi);
    return where(negative,
                 where(is_gamma_pole(x), not_a_number, value - std::numbers::pi * cotangent),
                 value);
  });
}
ATEN_OP(digamma, "digamma(Tensor self)", "special_digamma(Tensor self)",
        "special_psi(Tensor self)");
DERIVATIVE("lgamma", by_slope<[](Value x, Value) { return digamma(x); }>);

Value mvlgamma(Value x, int64_t p) {
  if (p < 1) fail("the dimension of a multivariate gamma function must be 1 or more, but is ", p);
  require_real(x, "take the multivariate gamma function of");
  return in_float(x, [&](Value wide) {
    const Value halves = 0.5 * to(prims::iota(x.graph(), p), wide.dtype());
    const auto size = static_cast<double>(p);
    return sum(lgamma(unsqueeze(wide, -1) - halves), {-1}) +
           size * (size - 1) / 4 * std::log(std::numbers::pi);
  });
}
ATEN_OP(mvlgamma, "mvlgamma(Tensor self, int p)", "special_multigammaln(Tensor self, int p)");

// Hurwitz's zeta function. It is computed in float64, since a power multiplies the rounding of its
// base by its exponent.

using InversePower = absl::FunctionRef<Value(Value)>;  // base^-s

// A few terms, and the formula of Euler and Maclaurin for all the others.
Value zeta_of_positive(Value s, Value q, InversePower inverse_power, DType accuracy) {
  const int terms = accuracy == DType::f64 ? 9 : 5;
  const int corrections = accuracy == DType::f64 ? 10 : 4;
  const Value end = q + terms;
  const Value inverse = 1 / end;
  Value term = inverse_power(end);
  Value total = term * (end / (s - 1) + 0.5);
  for (int k = 1; k <= corrections; ++k) {
    if (k > 1) term = term * ((s + (2 * k - 3)) * inverse);
    term = term * ((s + (2 * k - 2)) * inverse);
    total = total + term * static_cast<double>(scaled_bernoulli(k));
  }
  for (int k = terms - 1; k >= 0; --k) total = total + inverse_power(q + k);
  return total;
}

// For a negative q, s is whole, and the terms below 0 are the difference of two more sums.
Value hurwitz_zeta(Value s, Value q, InversePower inverse_power, DType accuracy) {
  const auto from = [&](Value start) {
    return zeta_of_positive(s, start, inverse_power, accuracy);
  };
  const Value negative = q < 0;
  const Value upper = from(where(negative, q - floor(q), q));
  const auto with_lower_terms = [&] {
    const Value parity = where(eq(floor(0.5 * s), 0.5 * s), 1, full_like(s, -1));
    const Value total = upper + parity * from(ceil(q) - q) - parity * from(1 - q);
    return Values{where(negative, where(eq(floor(s), s), total, not_a_number), upper)};
  };
  const Value total =
      prims::cond(any(negative), with_lower_terms, [&] { return Values{upper}; })[0];
  return where(s < 1, not_a_number, where(eq(s, 1) | is_gamma_pole(q), infinity, total));
}

Value zeta(const Operand& s, const Operand& q) {
  return real_function("zeta", s, q, [](Value s, Value q) {
    const Value exponent = minimum(to(s, DType::f64), 1e300);  // keeps 0 * infinity out of the sum
    const auto inverse_power = [&](Value base) { return pow(base, -exponent); };
    return to(hurwitz_zeta(exponent, to(q, DType::f64), inverse_power, q.dtype()), q.dtype());
  });
}
ATEN_OP(zeta, "special_zeta(Tensor self, Tensor other)",
        "special_zeta.self_scalar(Scalar self, Tensor other)",
        "special_zeta.other_scalar(Tensor self, Scalar other)");
DERIVATIVE("zeta", by_slopes<[](Value, Value, Value) -> Value {
             fail("cannot differentiate zeta with respect to its exponent");
           },
                             [](Value s, Value q, Value) { return -s * zeta(s + 1, q); }>);

Value polygamma(int64_t order, Value x) {
  if (order < 0) fail("the order of a polygamma function cannot be negative, but is ", order);
  if (order == 0) return digamma(x);
  require_real(x, "take a polygamma function of");
  const auto inverse_power = [&](Value base) {
    Value square = 1 / base;
    Value power = square;
    for (int64_t rest = order; rest > 0; rest /= 2, square = square * square) {
      if (rest % 2 == 1) power = power * square;
    }
    return power;
  };
  const auto formula = [&](Value q) {
    const double s = static_cast<double>(order) + 1;
    const Value total = hurwitz_zeta(full(q.graph(), {}, s, DType::f64), to(q, DType::f64),
                                     inverse_power, q.dtype());
    const Value value = to(total * (order % 2 == 1 ? std::tgamma(s) : -std::tgamma(s)), q.dtype());
    return order == 1 ? where(eq(q, infinity), 0, value) : value;
  };
  return in_float(x, [&](Value wide) {
    return with_derivative("polygamma", wide, formula, {{"order", Expr(order)}});
  });
}
ATEN_OP(polygamma, "polygamma(int n, Tensor self)", "special_polygamma(int n, Tensor self)");
DERIVATIVE("digamma", by_slope<[](Value x, Value) { return polygamma(1, x); }>);
DERIVATIVE("polygamma", [](const Application& at, const Tangents& tangents) {
  return Tangents{only(tangents) * polygamma(at.attributes.integer("order") + 1, at.operands[0])};
});

// The regularized incomplete gamma functions P and Q = 1 - P, in float64. The methods are those of
// Gil, Segura and Temme, "Efficient and accurate algorithms for the computation and inversion of
// the incomplete gamma function ratios".

constexpr double kLargeConcentration = 20;
constexpr double kSmallGammaSample = 1.1;

// x^a exp(-x) / gamma(a). For a large a, Stirling's formula cancels the large terms in advance.
Value gamma_weight(Value a, Value x) {
  const Value is_large = a >= kLargeConcentration;
  const Value base = where(is_large, x / a, x);
  const Value large = a * (log(base) - (base - 1)) - stirling_rest(a) +
                      0.5 * (log(a) - std::log(2 * std::numbers::pi));
  return exp(where(is_large, large, a * log(base) - x - lgamma_of_positive(a)));
}

// The series of P, or where `upper` is true the continued fraction of Q, summed as a series too.
// Both start at 1. Away from a large a that is near x, neither needs more than about 100 terms.
Value gamma_tail_series(Value a, Value x, Value upper, Value wanted) {
  constexpr int kTermsPerTrip = 8;
  const Value gap = x - a;
  const Value one = full_like(x, 1);
  const auto unfinished = [&](const Values& v) {
    return any(abs(v[2]) > v[3] * (float_epsilon(x.dtype()) / 16));
  };
  const auto more_terms = [&](const Values& v) {
    Value k = v[0], ratio = v[1], term = v[2], total = v[3];
    for (int i = 0; i < kTermsPerTrip; ++i) {
      k = k + 1;
      const Value part = k * (a - k) * (1 + ratio);
      ratio = where(upper, -part, x) /
              where(upper, (gap + (2 * k - 1)) * (gap + (2 * k + 1)) + part, a + k);
      term = term * ratio;
      total = total + term;
    }
    return Values{k, ratio, term, total};
  };
  const Values start = {zeros(x.graph(), {}, x.dtype()), full_like(x, 0), where(wanted, one, 0),
                        one};
  return prims::while_loop(start, unfinished, more_terms)[3];
}

// Q for small a and x, where P is too near 1 to subtract.
Value upper_gamma_near_zero(Value a, Value x, DType accuracy) {
  Value total = full_like(x, 0);
  for (int n = accuracy == DType::f64 ? 19 : 12; n > 0; --n) {
    total = (total + 1 / (a + n)) * (x * (-1.0 / n));
  }
  const Value excess = expm1(a * log(x) - lgamma_of_one_plus(a));
  return -excess - (excess + 1) * a * total;
}

constexpr int kUniformTerms = 25;

// The Taylor coefficients of eta / mu, where eta^2 / 2 = mu - log(1 + mu).
std::array<Precise, kUniformTerms + 1> uniform_expansion_coefficients() {
  std::array<Precise, kUniformTerms + 2> mu = {0, 1};
  for (size_t n = 2; n < mu.size(); ++n) {
    mu[n] = mu[n - 1] / static_cast<Precise>(n + 1);
    for (size_t i = 2; i < n; ++i) mu[n] -= mu[i] * mu[n + 1 - i] / 2;
  }
  std::array<Precise, kUniformTerms + 1> inverse = {1};
  for (size_t n = 1; n < inverse.size(); ++n) {
    for (size_t i = 1; i <= n; ++i) inverse[n] -= mu[i + 1] * inverse[n - i];
  }
  return inverse;
}

// Temme's expansion of the tail beyond x, for a large a and |x - a| < a / 2.
Value uniform_gamma_tail(Value a, Value x, DType accuracy) {
  const Value mu = (x - a) / a;
  const Value eta =
      mu * fitted(mu, -0.5, 0.5, [](Precise mu) {
        return std::sqrt(power_series(-mu, [](int k) { return Precise{2} / (k + 2); }));
      });
  const auto coefficients = uniform_expansion_coefficients();
  const Value inverse = 1 / a;
  Value total = full_like(x, 0);
  std::array<Value, 2> beta = {total, total};  // the latest of an even and of an odd order
  for (int m = accuracy == DType::f64 ? kUniformTerms : kUniformTerms / 2; m-- > 0;) {
    beta[m % 2] = beta[m % 2] * inverse * (m + 2) + static_cast<double>(coefficients[m + 1]);
    total = total * eta + beta[m % 2];
  }
  const Value correction = total / ((1 + beta[1] * inverse) * sqrt(2 * std::numbers::pi * a));
  const Value z = abs(eta) * sqrt(0.5 * a);
  return exp(-z * z) * (0.5 * erfcx(z) + where(x > a, correction, -correction));
}

struct GammaTails {
  Value lower, upper;
};

GammaTails gamma_tails(Value a, Value x, DType accuracy) {
  const Value valid = ~((a < 0) | (x < 0) | (eq(a, 0) & ~(x > 0)) | (isinf(a) & isinf(x)));
  const Value none = eq(x, 0) | isinf(a), whole = eq(a, 0) | isinf(x);
  const Value uniform = (a >= kLargeConcentration) & (abs(x - a) < 0.5 * a);
  const Value beyond = (x > a) & (x > kSmallGammaSample);
  const Value series = gamma_tail_series(to(a, accuracy), to(x, accuracy), beyond,
                                         valid & ~(none | whole | uniform));
  const Value summed = to(series, DType::f64) * gamma_weight(a, x) / where(beyond, x - a + 1, a);
  const Value tail = prims::cond(
      any(uniform),
      [&] { return Values{where(uniform, uniform_gamma_tail(a, x, accuracy), summed)}; },
      [&] { return Values{summed}; })[0];
  const auto settled = [&](Value value, int if_none) {
    return where(valid, where(none, if_none, where(whole, 1 - if_none, value)), not_a_number);
  };
  const Value rest = where(a < 1, upper_gamma_near_zero(a, x, accuracy), 1 - tail);
  return {settled(where(beyond, 1 - tail, tail), 0), settled(where(beyond, tail, rest), 1)};
}

template <bool upper>
Value incomplete_gamma(Value a, Value x) {
  return real_function(upper ? "igammac" : "igamma", a, x, [](Value a, Value x) {
    const GammaTails tails = gamma_tails(to(a, DType::f64), to(x, DType::f64), x.dtype());
    return to(upper ? tails.upper : tails.lower, x.dtype());
  });
}
ATEN_OP(incomplete_gamma<false>, "igamma(Tensor self, Tensor other)",
        "special_gammainc(Tensor self, Tensor other)");
ATEN_OP(incomplete_gamma<true>, "igammac(Tensor self, Tensor other)",
        "special_gammaincc(Tensor self, Tensor other)");

Value no_concentration_slope(Value /*a*/, Value /*x*/, Value /*y*/) {
  fail("cannot differentiate an incomplete gamma function with respect to its first argument");
}
template <int sign>
Value signed_gamma_density(Value a, Value x, Value /*y*/) {
  const Value wide_a = to(a, DType::f64), wide_x = to(x, DType::f64);
  return to(sign * exp((wide_a - 1) * log(wide_x) - wide_x - lgamma(wide_a)), x.dtype());
}
DERIVATIVE("igamma", by_slopes<no_concentration_slope, signed_gamma_density<1>>);
DERIVATIVE("igammac", by_slopes<no_concentration_slope, signed_gamma_density<-1>>);

DERIVATIVE("gamma_sample_slope", [](const Application&, const Tangents&) -> Tangents {
  fail("cannot differentiate a sample of the gamma distribution twice");
});

}  // namespace

// Negative arguments are reflected: gamma(x) gamma(-x) = -1 / (x^2 sinc(x)).
Value lgamma(Value x) {
  return real_function("lgamma", x, [](Value x) {
    const Value mirrored = lgamma_of_positive(abs(x));
    const Value reflected = -log(abs(sinc(x))) - 2 * log(abs(x)) - mirrored;
    return where(is_gamma_pole(x), infinity, where(x < 0, reflected, mirrored));
  });
}
ATEN_OP(lgamma, "lgamma(Tensor self)", "special_gammaln(Tensor self)");

Value log_factorial(Value x) { return lgamma_of_positive(x + 1); }

// -dP/da over the density. A central difference of the smaller tail gives about 8 digits.
Value gamma_sample_slope(Value concentration, Value sample) {
  return real_function("gamma_sample_slope", concentration, sample, [](Value given, Value sample) {
    const Value a = to(given, DType::f64), x = to(sample, DType::f64);
    const Value step = 0x1p-16 * minimum(a, sqrt(a));
    const Value sides = along_axis(2 * prims::iota(a.graph(), 2) - 1, 0, a.rank() + 1);
    const Values both = broadcast_tensors({a + sides * step, x});
    const GammaTails tails = gamma_tails(both[0], both[1], DType::f64);
    const Value tail = where(x > a, tails.upper, -tails.lower);
    const Value slope = sum(sides * tail, {0}) / (2 * step) * (x / gamma_weight(a, x));
    return to(where(eq(x, 0), 0, slope), given.dtype());
  });
}
ATEN_OP(gamma_sample_slope, "_standard_gamma_grad(Tensor self, Tensor output)");

}  // namespace tensmith::ops
