// A write to a view reaches the graph as a new view, and concatenations that put it back between
// the parts that stay. For a mutated input or state, this pass makes each such write one scatter
// into the whole tensor, which fusion can then do in place. What read the new view reads that
// tensor.
//
// The scatter of an assignment to a slice gets the attributes `offset` and `strides`. They repeat
// what its indices say: the flat position of each update, which is in range and no other's.
#pragma once

#include "ir/graph.h"

namespace tensmith {

// Precedes `simplify`, which would merge the views that it looks for.
Graph lift_updates(const Graph& graph);

bool updates_inputs(const Graph& graph);

}  // namespace tensmith
