// Stores the weights of each product and convolution in the order that its register tile reads
// them. The packing is ordinary graph nodes over parameters, so it ends up in a preparation.
#pragma once

#include "ir/graph.h"
#include "ir/target.h"

namespace tensmith {

// Runs last before fusion: simplifying afterwards could undo the promised layout.
Graph pack_weights(const Graph& graph, const Target& target);

}  // namespace tensmith
