// Turns a long reduction with few results into two: one over short parts, and one over those. The
// parts are tasks for the threads, and each is a compact block of memory.
#pragma once

#include "ir/graph.h"

namespace tensmith {

Graph split_reductions(const Graph& graph);

}  // namespace tensmith
