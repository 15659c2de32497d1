#include "passes/expand_composites.h"

#include "ir/graph_queries.h"
#include "ir/rewrite.h"

namespace tensmith {

Graph expand_composites(const Graph& graph) {
  return expand_composites_except(graph, [](const Node&) { return false; });
}

Graph expand_composites_except(const Graph& graph, NodeTest keeps) {
  return rewrite(graph,
                 [&](Graph& target, const Node& node, const Values& operands,
                     const std::vector<Region>& regions) -> std::optional<Values> {
                   if (node.prim != Prim::composite || keeps(node)) return std::nullopt;
                   return inline_region(target, regions[0], operands);
                 });
}

}  // namespace tensmith
