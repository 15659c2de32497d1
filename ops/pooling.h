// Pooling over the last axes of a tensor.
#pragma once

#include <optional>

#include "ir/builder.h"
#include "ops/scalar.h"

namespace tensmith::ops {

// Each list has an entry for each pooled axis.
struct PoolGeometry {
  Ints kernel, strides, dilations;
  Exprs low, high;         // padding
  bool ceil_mode = false;  // also takes a last, partial window, unless it starts in the padding
};

Value max_pool(Value x, const PoolGeometry& geometry);
// Where each maximum is among the pooled axes, flattened: the first one, or the last NaN.
Value max_pool_positions(Value x, const PoolGeometry& geometry);
Value avg_pool(Value x, const PoolGeometry& geometry, bool count_include_pad,
               std::optional<int64_t> divisor = {});
Value adaptive_avg_pool(Value x, const Shape& sizes);
Value adaptive_max_pool(Value x, const Shape& sizes);

// Sums windows back into their image: [..., C * taps, windows] to [..., C, sizes...].
Value fold_windows(Value x, const Shape& sizes, const Shape& kernel,
                   const prims::ConvolutionGeometry& geometry);

}  // namespace tensmith::ops
