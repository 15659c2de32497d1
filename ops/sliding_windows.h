// The windows that slide over the last axes of a tensor: taking them, as pooling and im2col do, and
// summing them back.
#pragma once

#include "ir/builder.h"
#include "ops/scalar.h"

namespace tensmith::ops {

// Each list has an entry for each pooled axis.
struct PoolGeometry {
  Ints kernel, strides, dilations;
  Exprs low, high;         // padding
  bool ceil_mode = false;  // also takes a last, partial window, unless it starts in the padding
};

// From PyTorch's arguments, for that many axes. An empty stride is the kernel's size.
PoolGeometry symmetric_pooling(int64_t rank, const Ints& kernel, const Ints& stride,
                               const Ints& padding, const Ints& dilation, bool ceil_mode);

// In these, `count` is the number of pooled axes.
int64_t first_pooled_axis(Value x, size_t count);
Ints window_axes(size_t count);               // the windows' own, from the end
Value flat_positions(Value x, size_t count);  // of each element among the pooled axes
// The position of each window's first maximum, or of its last NaN. Padding has the position -1.
Value locate_maxima(Value values, Value positions, size_t count);

Value pad_last_axes(Value x, const Scalar& fill, const Exprs& low, const Exprs& high);
// Appends the windows' own axes. `beyond` fills what a last, partial window has past the padding.
Value sliding_windows(Value x, const PoolGeometry& geometry, const Scalar& fill,
                      const Scalar& beyond);

// Sums windows back into their image: [..., C * taps, windows] to [..., C, sizes...].
Value fold_windows(Value x, const Shape& sizes, const Shape& kernel,
                   const prims::ConvolutionGeometry& geometry);

}  // namespace tensmith::ops
