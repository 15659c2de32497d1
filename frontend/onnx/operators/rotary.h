// Rotary position embeddings.
#pragma once

#include "ir/graph.h"

namespace tensmith::onnx {

// Each is [batch, length, pairs]; a batch of 1 broadcasts.
struct Angles {
  Value cosines, sines;
};

// From tables with a row for each position. The positions are [batch, length].
Angles angles_at(Value cosines, Value sines, Value positions);

// Turns pairs among the leading features of [batch, heads, length, features]. A pair is two
// neighbours if they are `interleaved`, and else has a member in each half.
Value rotate(Value x, const Angles& angles, bool interleaved);

}  // namespace tensmith::onnx
