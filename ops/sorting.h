// Sorting and selection along an axis. NaN is larger than any number, -0 equals 0, and equal
// elements keep their order. The values are gathered, so they have derivatives.
#pragma once

#include "ops/scalar.h"

namespace tensmith::ops {

Value argsort(Value x, int64_t dim = -1, bool descending = false);

// Each gives the values, and then their positions.
Values sort(Value x, int64_t dim = -1, bool descending = false);
Values topk(Value x, const Expr& k, int64_t dim = -1, bool largest = true);

}  // namespace tensmith::ops
