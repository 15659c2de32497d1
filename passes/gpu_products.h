// Stores the operands of products and convolutions so that a GPU can copy them 16 bytes at a time.
// For weights that is work on parameters alone, which ends up in a preparation.
#pragma once

#include "ir/graph.h"
#include "ir/target.h"

namespace tensmith {

// Runs last before fusion: simplifying afterwards could undo the promised layout.
Graph arrange_gpu_products(const Graph& graph, const Target& target);

}  // namespace tensmith
