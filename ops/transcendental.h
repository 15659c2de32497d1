// Roots, exponentials, logarithms and trigonometry. Integers give the default float.
#pragma once

#include "ops/scalar.h"

namespace tensmith::ops {

Value sqrt(Value x);
Value rsqrt(Value x);
Value exp(Value x);
Value expm1(Value x);
Value log(Value x);
Value log1p(Value x);
Value sin(Value x);
Value cos(Value x);
Value tan(Value x);
Value sinh(Value x);
Value cosh(Value x);
Value tanh(Value x);
Value erf(Value x);

}  // namespace tensmith::ops
