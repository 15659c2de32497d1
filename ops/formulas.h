// What the real functions of one or two numbers are built from: polynomials that are worked out
// while the graph is built, with as many terms as the element type needs, and derivative rules.
#pragma once

#include <absl/functional/function_ref.h>

#include <limits>

#include "ops/derivatives.h"
#include "ops/scalar.h"

namespace tensmith::ops {

using Precise = long double;
using Reference = absl::FunctionRef<Precise(Precise)>;
using Coefficient = absl::FunctionRef<Precise(int)>;  // of a power, from 0

// A polynomial in x that is within rounding of a smooth function on [low, high], and exact at
// `low`. The error is relative only if the function's values are all of one magnitude. The function
// is never evaluated at the ends.
Value fitted(Value x, double low, double high, Reference function);
// The sum of a power series whose terms fall off fast, for |x| <= limit.
Value power_series(Value x, double limit, Coefficient coefficient);
Precise power_series(Precise x, Coefficient coefficient);

// `formula` of operands in their common float compute type, and of one shape, as the composite
// that has the rule of that name. Complex operands are refused.
Value real_function(const char* name, Value x, absl::FunctionRef<Value(Value)> formula);
Value real_function(const char* name, const Operand& a, const Operand& b,
                    absl::FunctionRef<Value(Value, Value)> formula);

// The forward rule of y = f(x), from `Value slope(Value x, Value y)`.
template <auto slope>
Tangents by_slope(const Application& at, const Tangents& tangents) {
  return {only(tangents) * slope(at.operands[0], at.results[0])};
}

// That of y = f(a, b), from two of `Value slope(Value a, Value b, Value y)`.
template <auto first, auto second>
Tangents by_slopes(const Application& at, const Tangents& tangents) {
  const auto term = [&](const OptionalValue& tangent, auto slope) -> OptionalValue {
    if (!tangent) return std::nullopt;
    return *tangent * slope(at.operands[0], at.operands[1], at.results[0]);
  };
  const OptionalValue of_first = term(tangents[0], first);
  return {plus(of_first, term(tangents[1], second))};
}

}  // namespace tensmith::ops
