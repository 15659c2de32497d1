// Operators that keep, drop or repeat elements, as a mask or a tensor of counts says. The number of
// results is a size that is bound on each call.
#pragma once

#include "ops/scalar.h"

namespace tensmith::ops {

Values true_positions(Value x);  // a vector for each axis
Value nonzero(Value x);          // i64[count, rank]
Value masked_select(Value x, Value mask);

}  // namespace tensmith::ops
