// Rounding to the levels of a quantized type and back, with a straight-through derivative.
#pragma once

#include "ops/scalar.h"

namespace tensmith::ops {

// With the mask of the levels in range. The scale and the zero point broadcast. NaN takes the
// lowest level, and a zero point that is a float is added before the rounding.
Values fake_quantize(Value input, Value scale, Value zero_point, int64_t low, int64_t high);

}  // namespace tensmith::ops
