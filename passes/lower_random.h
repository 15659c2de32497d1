// Turns `random_state` into state like any other, whose counter each call advances by 1. So a
// failed call draws nothing, and a checkpoint holds the counter.
#pragma once

#include "ir/graph.h"

namespace tensmith {

// A graph that draws also has its composites expanded, since those cannot see an input.
Graph lower_random(const Graph& graph);

}  // namespace tensmith
