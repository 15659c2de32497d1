// Computes 3x3 convolutions tile by tile in a basis where they take up to four times fewer
// multiplications (Winograd's minimal filtering), wherever an estimate says that this is faster.
// The same goes for their weight gradients.
// An infinity or a NaN in the input then makes NaN of every output in the tiles that read it.
#pragma once

#include "ir/graph.h"
#include "ir/target.h"

namespace tensmith {

Graph use_winograd(const Graph& graph, const Target& target);

}  // namespace tensmith
