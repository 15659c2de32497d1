// Quantizes one layer: its operands become codes, and the layer takes them dequantized.
#pragma once

#include <cstdint>
#include <vector>

#include "passes/quantization/layers.h"

namespace tensmith {

struct Range {
  float low = 0, high = 0;  // 0 lies between them
  bool operator==(const Range&) const = default;
};

// For each step of a matrix product's depth, the power of 2 that divides the input and multiplies
// the weights. It keeps a few large channels from taking all of the range. Empty for none.
using Smoothing = std::vector<uint8_t>;

struct Scheme {
  enum class Kind : uint8_t { none, int8_dynamic, int8_static, int8_weights, int4_weights };

  Kind kind = Kind::none;
  // These two are for `int8_static`. The range is that of the smoothed input.
  Range range;
  Smoothing smoothing;
};

inline bool is_weights_only(Scheme::Kind kind) {
  return kind == Scheme::Kind::int8_weights || kind == Scheme::Kind::int4_weights;
}

// The layer's result, from values that stand for its node's operands, in their graph.
Value quantized_layer(const Layer& layer, const Scheme& scheme, const Values& operands);

// The steps of an `int8_static` layer, for a caller that makes the codes earlier.
Value static_codes(Value x, const Range& range);
Value from_static_codes(Value codes, const Range& range);  // gives f32
Value int8_convolution(const Node& node, Value dequantized, Value weight);

// A product's input as f32, with the depth or the channels last.
Value smoothed_input(const Layer& layer, Value input, const Smoothing& smoothing);

}  // namespace tensmith
