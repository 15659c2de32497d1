// What PyTorch's upsampling shares with ONNX's Resize and with grid sampling: filters, and their
// taps.
#pragma once

#include <vector>

#include "ops/scalar.h"

namespace tensmith::ops {

// Keys' cubic convolution kernel, at distances that are not negative.
Value cubic_weight(Value distance, double a = -0.75);

// Each target is a weighted sum of consecutive sources. Both tensors are [taps, targets].
struct ResizeTaps {
  Value sources, weights;
};
Value consecutive_sources(Value first, const Expr& count);

// In these, a source beyond an edge stands for the one at the edge.
Value take_clamped(Value x, int64_t axis, Value whole_positions);
// A term for each of a few taps, whose number is a constant.
Value add_taps(Value x, int64_t axis, const ResizeTaps& taps);
// A loop over the taps. A source of weight 0 has no effect, even if it is not finite.
Value sum_taps(Value x, int64_t axis, const ResizeTaps& taps);

}  // namespace tensmith::ops
