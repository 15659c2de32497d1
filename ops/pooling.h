// Maxima and averages of the windows that slide over the last axes of a tensor.
#pragma once

#include <optional>

#include "ops/scalar.h"
#include "ops/sliding_windows.h"  // IWYU pragma: export

namespace tensmith::ops {

Value max_pool(Value x, const PoolGeometry& geometry);
// Where each maximum is among the pooled axes, flattened: the first one, or the last NaN.
Value max_pool_positions(Value x, const PoolGeometry& geometry);
Value avg_pool(Value x, const PoolGeometry& geometry, bool count_include_pad,
               std::optional<int64_t> divisor = {});

}  // namespace tensmith::ops
