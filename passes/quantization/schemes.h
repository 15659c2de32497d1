// Quantizes one layer: its operands become codes, and the layer takes them dequantized.
#pragma once

#include <cstdint>
#include <vector>

#include "passes/quantization/layers.h"

namespace tensmith {

struct Range {
  float low = 0, high = 0;
  bool operator==(const Range&) const = default;
};

struct Scheme {
  enum class Kind : uint8_t { none, int8_dynamic, int8_static, int8_weights, int4_weights };

  Kind kind = Kind::none;
  Range range;  // of the input of an `int8_static` layer
};

// The layer's result, from values that stand for its node's operands, in their graph.
Value quantized_layer(const Layer& layer, const Scheme& scheme, const Values& operands);

}  // namespace tensmith
