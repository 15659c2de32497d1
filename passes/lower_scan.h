// Turns each scan into a while loop, so that a program needs one kind of loop.
#pragma once

#include "ir/graph.h"

namespace tensmith {

Graph lower_scan(const Graph& graph);

}  // namespace tensmith
