// Turns each value of a narrow type into the u8 that holds its bits, so that later stages see none.
// Inputs, outputs and parameters keep the narrow type for their callers.
#pragma once

#include "ir/graph.h"

namespace tensmith {

bool holds_narrow(const Graph& graph);

Graph lower_narrow(const Graph& graph);

}  // namespace tensmith
