#include "ops/formulas.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>
#include <ranges>
#include <vector>

#include "ir/builder.h"
#include "ir/error.h"
#include "ops/creation.h"
#include "ops/promotion.h"
#include "ops/shapes.h"

namespace tensmith::ops {
namespace {

using Polynomial = std::vector<Precise>;  // lowest order first

constexpr size_t kFitNodes = 64;
constexpr int kLongestSeries = 200;

// What may be left out of a sum, relative to its value.
Precise negligible_part(DType dtype) { return float_epsilon(dtype) / 8; }

Value by_horner(Value x, const Polynomial& polynomial) {
  OptionalValue sum;
  for (const Precise term : std::views::reverse(polynomial)) {
    sum = sum ? *sum * x + static_cast<double>(term) : full_like(x, static_cast<double>(term));
  }
  return sum ? *sum : full_like(x, 0);
}

// The even and the odd powers apart, so that a processor works on both at once.
Value by_two_chains(Value x, const Polynomial& polynomial) {
  std::array<Polynomial, 2> parts;
  for (size_t i = 0; i < polynomial.size(); ++i) parts[i % 2].push_back(polynomial[i]);
  const Value even = by_horner(x * x, parts[0]);
  return by_horner(x * x, parts[1]) * x + even;
}

// The Chebyshev series on [-1, 1], up to the first two terms in a row that do not matter.
Polynomial chebyshev_series(Reference function, DType dtype) {
  static const auto cosines = [] {
    std::array<Precise, 4 * kFitNodes> table{};
    for (size_t i = 0; i < table.size(); ++i) {
      table[i] = std::cos(std::numbers::pi_v<Precise> * i / (2 * kFitNodes));
    }
    return table;
  }();
  std::array<Precise, kFitNodes> values{};
  for (size_t i = 0; i < kFitNodes; ++i) values[i] = function(cosines[2 * i + 1]);
  const auto [least, most] = std::ranges::minmax(
      values | std::views::transform([](Precise value) { return std::abs(value); }));
  const Precise tolerance = negligible_part(dtype) * std::max(least, most / 8);

  Polynomial series;
  for (size_t k = 0; k < kFitNodes; ++k) {
    Precise sum = 0;
    for (size_t i = 0; i < kFitNodes; ++i) {
      sum += values[i] * cosines[k * (2 * i + 1) % cosines.size()];
    }
    series.push_back(sum * (k == 0 ? 1 : 2) / kFitNodes);
    if (k >= 2 && std::abs(series[k]) + std::abs(series[k - 1]) < tolerance) {
      series.resize(k - 1);
      return series;
    }
  }
  bug("a polynomial fit does not converge");
}

Polynomial in_powers(const Polynomial& series) {
  Polynomial sum(series.size()), current(series.size() + 1), previous(series.size() + 1);
  current[0] = previous[1] = 1;  // T(0) = 1, and T(-1) = t
  for (const Precise weight : series) {
    for (size_t i = 0; i < sum.size(); ++i) sum[i] += weight * current[i];
    for (size_t i = 0; i < current.size(); ++i) {
      previous[i] = (i == 0 ? 0 : 2 * current[i - 1]) - previous[i];
    }
    std::swap(current, previous);
  }
  return sum;
}

void require_real_operands(const char* name, const std::vector<Operand>& operands) {
  if (const DType dtype = result_type(operands); is_complex(dtype)) {
    fail("cannot apply ", name, " to ", to_string(dtype), ": it takes real numbers");
  }
}

}  // namespace

// With t in [-1, 1], p(t) = p(-1) + (t + 1) q(t).
Value fitted(Value x, double low, double high, Reference function) {
  const Precise half = (Precise{high} - low) / 2;
  Polynomial p = in_powers(
      chebyshev_series([&](Precise t) { return function(low + (t + 1) * half); }, x.dtype()));
  for (size_t i = p.size() - 1; i-- > 0;) p[i] -= p[i + 1];
  Polynomial q(p.begin() + 1, p.end());
  for (Precise& term : q) term /= half;
  const Value offset = x - low;
  return by_two_chains(offset * static_cast<double>(1 / half) - 1, q) * offset +
         static_cast<double>(p[0]);
}

Value power_series(Value x, double limit, Coefficient coefficient) {
  Polynomial series;
  Precise sum = 0;
  for (int k = 0; k < kLongestSeries; ++k) {
    const Precise term = std::abs(coefficient(k)) * std::pow(Precise{limit}, k);
    if (term < negligible_part(x.dtype()) * sum) return by_horner(x, series);
    sum += term;
    series.push_back(coefficient(k));
  }
  bug("a power series does not converge");
}

Precise power_series(Precise x, Coefficient coefficient) {
  Precise sum = 0;
  Precise power = 1;
  for (int k = 0; k < kLongestSeries; ++k, power *= x) {
    const Precise next = sum + coefficient(k) * power;
    if (next == sum) return sum;
    sum = next;
  }
  bug("a power series does not converge");
}

Value real_function(const char* name, Value x, absl::FunctionRef<Value(Value)> formula) {
  require_real_operands(name, {x});
  return in_float(x, [&](Value wide) { return with_derivative(name, wide, formula); });
}

Value real_function(const char* name, const Operand& a, const Operand& b,
                    absl::FunctionRef<Value(Value, Value)> formula) {
  require_real_operands(name, {a, b});
  return promoted(Promotion::to_float, {a, b}, [&](const Values& wide) {
    return prims::composite(name, broadcast_tensors(wide), {},
                            [&](const Values& v) { return Values{formula(v[0], v[1])}; })[0];
  });
}

}  // namespace tensmith::ops
