// Attention on 16-bit floats keeps its weights and their gradients in float32. Tensor cores need
// them in 16 bits, so for a GPU they are rounded before each product, as PyTorch's kernels do.
#pragma once

#include "ir/graph.h"

namespace tensmith {

// Runs before composites are expanded.
Graph round_attention(const Graph& graph);

}  // namespace tensmith
