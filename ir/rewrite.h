// The one rewrite driver. It rebuilds a graph node by node, in linear time, and drops dead code.
#pragma once

#include <optional>

#include "ir/graph.h"

namespace tensmith {

// Sees an old node, with its operands and regions already rebuilt in `graph`, whose origin is set
// to the node's. Returns results of the same types, or nothing to keep the node as it is.
using Rule = absl::FunctionRef<std::optional<Values>(
    Graph& graph, const Node& node, const Values& operands, const std::vector<Region>& regions)>;

// The result holds only nodes that an output or an effect needs.
Graph rewrite(const Graph& graph, Rule rule);
Graph remove_dead_code(const Graph& graph);

// Emits a copy of a region's nodes into the open region of their own graph, and gives its results.
Values inline_region(Graph& graph, const Region& region, const Values& arguments);

}  // namespace tensmith
