// Makes products of quantized operands work on their codes. It looks for the composites of
// ops/quantization.h, so it runs before those are expanded.
//
// - Two operands of 8-bit codes, whose scales do not change along the depth, give an integer
//   product. The scales apply to its sums.
// - A float operand by a matrix of stored codes keeps those packed, whatever their scales. So does
//   a gather of rows from such a matrix.
// - A large matrix of stored bytes that is only converted to floats counts as codes of scale 1.
#pragma once

#include "ir/graph.h"
#include "ir/target.h"

namespace tensmith {

bool holds_codes(const Graph& graph);  // whether it has those composites
bool can_use_codes(const Graph& graph);
Graph use_codes(const Graph& graph, const Target& target);

}  // namespace tensmith
