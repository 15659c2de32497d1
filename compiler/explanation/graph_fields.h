// The part of an explanation that shows an entry point before fusion.
#pragma once

#include <string>

#include "compiler/explanation/tables.h"

namespace tensmith::explanation {

// The field `nodes`. A run of primitives of one origin is one node, as it was in the model.
// Constants and weights are no nodes: they are named where they are used.
std::string graph_fields(const Graph& graph, Tables& tables);

}  // namespace tensmith::explanation
