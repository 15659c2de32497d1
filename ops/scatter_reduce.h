// Scatters that reduce the updates which meet in one element.
#pragma once

#include <string_view>

#include "ops/scalar.h"

namespace tensmith::ops {

// `positions` has an i64 index for each axis of x, in the updates' shape. `reduction` is "sum",
// "mean", "prod", "amax" or "amin". An element that gets no update keeps its value.
Value reduce_into(Value x, Value updates, const Values& positions, std::string_view reduction,
                  bool include_self);

}  // namespace tensmith::ops
