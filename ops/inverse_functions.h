// The inverse trigonometric and hyperbolic functions. Integers give the default float.
#pragma once

#include "ops/float_bits.h"  // IWYU pragma: export
#include "ops/scalar.h"

namespace tensmith::ops {

Value asin(Value x);
Value acos(Value x);
Value atan(Value x);
Value atan2(Value y, Value x);  // in [-pi, pi]; tells -0 from 0
Value asinh(Value x);
Value acosh(Value x);
Value atanh(Value x);
Value hypot(Value x, Value y);  // overflows and underflows only if its result does

}  // namespace tensmith::ops
