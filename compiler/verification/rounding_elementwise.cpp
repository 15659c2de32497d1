// The rounding estimates of the elementwise primitives.
#include <algorithm>

#include "compiler/verification/rounding.h"
#include "ir/graph_queries.h"
#include "ir/interpreter_cases.h"

namespace tensmith::verification {
namespace {

constexpr double kOperationsOfFunction = 4;  // vector math is off by a few ulp

struct Noisy {
  double value;
  double variance;

  double reach() const { return variance == 0 ? 0 : allowed_error(variance); }
};

// Calls the function with the elements of the first and the last operand, and of the result.
template <class Function>
TensorData for_elements(const Step& step, const TensorData& result, Function function) {
  const Shadowed &first = step.operands.front(), &last = step.operands.back();
  const Numbers a(first.value), of_a(first.shadow), b(last.value), of_b(last.shadow), y(result);
  return tabulate(result.sizes, [&](int64_t i) {
    return function(Noisy{a[i], of_a[i]}, Noisy{b[i], of_b[i]}, y[i]);
  });
}

// How far the function's value moves within its argument's reach.
template <class Function>
double spread(Noisy x, double greatest, Function function) {
  if (x.variance == 0) return 0;
  const double reach = x.reach();
  if (reach == kUnknown) return kUnknown;
  const double centre = function(x.value);
  double widest = 0;
  for (const double side : {function(x.value - reach), function(x.value + reach)}) {
    if (std::isnan(side) != std::isnan(centre)) return kUnknown;
    if ((std::abs(side) > greatest) != (std::abs(centre) > greatest)) return kUnknown;
    if (std::abs(side) <= greatest && side != centre) {
      widest = std::max(widest, std::abs(side - centre));
    }
  }
  return widest;
}

double variance_within(double distance) {
  return distance * distance / (kDeviations * kDeviations);
}

bool is_extreme(Value x) {
  const Prim prim = without_views(x).node->prim;
  return prim == Prim::amax || prim == Prim::amin;
}

TensorData of_comparison(const Step& step, const TensorData& result) {
  const Values& operands = step.node.operands;
  // An element equals itself whatever its error, as in a test for NaN or in an arg-max.
  const bool may_be_one = operands[0] == operands[1] || std::ranges::any_of(operands, is_extreme);
  return for_elements(step, result, [&](Noisy a, Noisy b, double) {
    const double reach = a.reach() + b.reach();
    if (reach == kUnknown) return variance_of_jump(1);
    if (reach == 0 || (may_be_one && a.value == b.value && a.variance == b.variance)) return 0.0;
    return std::abs(a.value - b.value) <= reach ? variance_of_jump(1) : 0;
  });
}

TensorData of_where(const Step& step, const TensorData& result) {
  const auto& operands = step.operands;
  const Numbers condition(operands[0].value), doubt(operands[0].shadow), a(operands[1].value),
      of_a(operands[1].shadow), b(operands[2].value), of_b(operands[2].shadow);
  return tabulate(result.sizes, [&](int64_t i) {
    if (doubt[i] == 0) return condition[i] != 0 ? of_a[i] : of_b[i];
    return of_a[i] + of_b[i] + (a[i] == b[i] ? 0 : variance_of_jump(a[i] - b[i]));
  });
}

TensorData of_conversion(const Step& step, const TensorData& result) {
  const Precision precision(result.dtype);
  const bool is_from_float = is_float(step.operands[0].value.dtype);
  return for_elements(step, result, [&](Noisy x, Noisy, double y) {
    if (x.variance == 0) return 0.0;
    if (result.dtype == DType::boolean) {
      return std::abs(x.value) > x.reach() ? 0 : variance_of_jump(1);
    }
    if (is_float(result.dtype) || !is_from_float) return x.variance + precision.variance(y);
    return variance_of_jump(spread(x, kUnknown, [](double x) { return std::trunc(x); }));
  });
}

// Bits, and integers that are divided, have no measure of nearness.
TensorData of_integers(const Step& step, const TensorData& result) {
  using enum Prim;
  const Prim prim = step.node.prim;
  const bool keeps_distances = result.dtype == DType::boolean || prim == add || prim == sub ||
                               prim == maximum || prim == minimum;
  return for_elements(step, result, [&](Noisy a, Noisy b, double) {
    const double variance = a.variance + b.variance;
    return variance == 0 || keeps_distances ? variance : kUnknown;
  });
}

// What the operands' errors make of the result.
double passed_on(Prim prim, Noisy a, Noisy b, double y, const Precision& precision) {
  using enum Prim;
  if (std::isfinite(y)) {
    if (prim == add || prim == sub) return a.variance + b.variance;
    if (prim == mul) {
      return (a.variance * b.value * b.value) + (b.variance * a.value * a.value) +
             (kDeviations * kDeviations * a.variance * b.variance);
    }
    if (prim == neg || prim == abs || prim == sin || prim == cos) return a.variance;
  }
  if (prim == div && b.variance != 0 && !(2 * b.reach() < std::abs(b.value))) return kUnknown;
  const auto apply = [&](double x, double z) {
    if (prim != maximum && prim != minimum) return interpreter::compute(prim, x, z);
    return interpreter::extreme(prim == maximum, DType::f64, x, z);
  };
  double distance = spread(a, precision.greatest, [&](double x) { return apply(x, b.value); });
  if (arity(prim) == 2) {
    distance += spread(b, precision.greatest, [&](double x) { return apply(a.value, x); });
  }
  if (prim == fmod && distance > 2 * a.reach()) return variance_of_jump(b.value + distance);
  const bool jumps = prim == floor || prim == ceil || prim == round || prim == trunc;
  return jumps ? variance_of_jump(distance) : variance_within(distance);
}

// What computing the result adds.
double added(Prim prim, Noisy a, Noisy b, double y, const Precision& precision) {
  using enum Prim;
  if (prim == add || prim == sub || prim == mul || prim == div || prim == sqrt) {
    // Floats often hold whole numbers and masks, on which later nodes decide.
    const bool is_exact = a.variance == 0 && b.variance == 0 && y == static_cast<float>(y) &&
                          y == interpreter::compute(prim, a.value, b.value);
    return is_exact ? 0 : precision.variance(y);
  }
  if (prim == fmod || !has_trait(prim, trait::costly)) return 0;
  // Near their zeros, these keep the error of reducing the argument.
  const bool is_periodic = prim == sin || prim == cos;
  return precision.variance(y, kOperationsOfFunction) +
         (is_periodic ? precision.variance(std::min(std::abs(a.value), 1.0)) : 0);
}

}  // namespace

TensorData estimate_elementwise_rounding(const Step& step, const TensorData& result) {
  const Prim prim = step.node.prim;
  if (prim == Prim::where) return of_where(step, result);
  if (prim == Prim::convert) return of_conversion(step, result);
  if (prim == Prim::eq || prim == Prim::ne || prim == Prim::lt || prim == Prim::le) {
    return of_comparison(step, result);
  }
  if (prim == Prim::bitcast || !is_float(result.dtype)) return of_integers(step, result);
  const Precision precision(result.dtype);
  return for_elements(step, result, [&](Noisy a, Noisy b, double y) {
    return passed_on(prim, a, b, y, precision) + added(prim, a, b, y, precision);
  });
}

}  // namespace tensmith::verification
