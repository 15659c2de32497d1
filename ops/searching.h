// Binary search, and what is built on it or on sorting: set membership and unique elements.
#pragma once

#include "ops/scalar.h"

namespace tensmith::ops {

// For each value, how many elements of its row of `sorted` are less than it or, with `right`, not
// greater. `sorted` is one vector, or has the leading axes of `values`.
Value searchsorted(Value sorted, Value values, bool right = false);

// The different slices along an axis, sorted; for each slice, its number among those; and how often
// each occurs.
Values unique(Value x, int64_t dim);

}  // namespace tensmith::ops
