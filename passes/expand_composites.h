// Replaces each composite by its decomposition, for the stages that know only primitives.
#pragma once

#include "ir/graph.h"
#include "ir/graph_queries.h"

namespace tensmith {

Graph expand_composites(const Graph& graph);
Graph expand_composites_except(const Graph& graph, NodeTest keeps);

}  // namespace tensmith
