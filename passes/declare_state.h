// Turns inputs into state, for a model that takes its cache or its recurrent state as an input and
// returns the next one.
#pragma once

#include <string>
#include <vector>

#include "ir/graph.h"

namespace tensmith {

// Each option is "INPUT=OUTPUT", where a * stands for the same text on both sides. The input
// becomes state of that name, which starts as zeros. The output replaces it, and is no longer
// returned. Inputs keep their positions in the signature. An option that names no input is an
// Error.
Graph declare_state(const Graph& graph, const std::vector<std::string>& options);

// Whether such an option names an input of the graph. Of several entry points, only some may have
// it.
bool names_an_input(const Graph& graph, const std::string& option);

}  // namespace tensmith
