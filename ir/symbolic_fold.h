// Computes small integer and boolean tensors symbolically, as a graph is built. This is what turns
// a chain of shape arithmetic into sizes. Others ask through known_values.h.
#pragma once

#include "ir/graph.h"

namespace tensmith {

struct Folded {
  KnownValues known;
  Expr condition = 1;  // the elements are right only where this holds, so it must be checked
};

// The node has its types, and is not yet in the graph.
Folded fold_symbolically(const Node& node);

}  // namespace tensmith
