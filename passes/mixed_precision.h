// Gives float32 products 16-bit operands. Their sums, and all other operators, stay in float32.
#pragma once

#include "ir/graph.h"
#include "ir/target.h"

namespace tensmith {

// Rounds stored weights to the target's `mixed_type`, which halves their traffic. Other operands
// are rounded only where that brings tensor cores or a CPU's bf16 instructions into play.
Graph mix_precision(const Graph& graph, const Target& target);

// The same values in a 16-bit type. They are converted where they are made, before their views.
Value rounded_early(Value x, DType dtype);

}  // namespace tensmith
