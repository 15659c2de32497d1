// The functions that treat a float as its sign, exponent and significand.
#pragma once

#include "ops/scalar.h"

namespace tensmith::ops {

Value signbit(Value x);  // true for -0 too
Value copysign(Value magnitude, const Operand& sign);

// A fraction of magnitude in [1/2, 1) and an i32 exponent; x and 0 if x is 0 or not finite.
Values frexp(Value x);
Value ldexp(Value x, Value exponent);  // for an integer exponent, rounded once

}  // namespace tensmith::ops
