// The special functions that other families use. special.cpp has the logarithmic and the error
// functions, gamma_functions.cpp the gamma functions, and bessel.cpp the Bessel functions.
#pragma once

#include "ops/scalar.h"

namespace tensmith::ops {

Value logaddexp(Value a, Value b);
Value xlogy(const Operand& x, const Operand& y);  // 0 where x is 0, unless y is NaN
Value logit(Value x, std::optional<double> eps = {});
Value sinc(Value x);

Value erfc(Value x);
Value erfcx(Value x);  // exp(x^2) erfc(x)

Value lgamma(Value x);
Value log_factorial(Value x);  // for x >= 0, in a compute type, and not to be differentiated
// How a sample of the gamma distribution moves with its concentration, at a fixed quantile.
Value gamma_sample_slope(Value concentration, Value sample);

Value i0e(Value x);  // exp(-|x|) I0(x)

}  // namespace tensmith::ops
