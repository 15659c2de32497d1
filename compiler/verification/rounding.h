// Estimates how far rounding alone can take correct compiled code from the interpreter, element by
// element. Each node adds errors of its own, and passes on its operands' as if they were
// independent. So the estimate grows where a model cancels, or decides on a near tie.
//
// The shadow of an element is the variance of its error. It is infinite or NaN where anything goes.
#pragma once

#include <cmath>
#include <limits>

#include "compiler/verification/shadows.h"

namespace tensmith::verification {

// Errors are not quite independent, so this is far more than chance would need.
inline constexpr double kDeviations = 32;
inline constexpr double kUnknown = std::numeric_limits<double>::infinity();

inline double allowed_error(double variance) {
  return std::isnan(variance) ? kUnknown : kDeviations * std::sqrt(variance);
}

// Of an element that may or may not jump by so much. Twice the jump is then allowed.
inline double variance_of_jump(double jump) {
  return 4 * jump * jump / (kDeviations * kDeviations);
}

// The errors of a float type's arithmetic, as standard deviations.
struct Precision {
  explicit Precision(DType dtype);

  double computing = 0;        // relative, of one operation in the compute type
  double storing = 0;          // relative, of then rounding to 16 bits
  double least = 0;            // absolute, since tiny numbers lose digits or are flushed to zero
  double greatest = kUnknown;  // finite number of the type

  // Of a result whose computation errs as much as so many operations.
  double variance(double result, double operations = 1) const {
    if (result == 0 || !std::isfinite(result)) return 0;
    const double deviation = (std::abs(result) * ((operations * computing) + storing)) + least;
    return deviation * deviation;
  }
};

// The shadow of one result of a step. It has no bytes if the result is exact.
TensorData estimate_rounding(const Step& step, const TensorData& result);
TensorData estimate_elementwise_rounding(const Step& step, const TensorData& result);

bool is_exact(const Shadowed& tensor);

}  // namespace tensmith::verification
