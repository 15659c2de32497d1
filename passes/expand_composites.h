// Replaces each composite by its decomposition, for the stages that know only primitives.
#pragma once

#include "ir/graph.h"

namespace tensmith {

Graph expand_composites(const Graph& graph);

}  // namespace tensmith
