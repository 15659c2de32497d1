#include "passes/expand_composites.h"

#include "ir/rewrite.h"

namespace tensmith {

Graph expand_composites(const Graph& graph) {
  return rewrite(graph,
                 [](Graph& target, const Node& node, const Values& operands,
                    const std::vector<Region>& regions) -> std::optional<Values> {
                   if (node.prim != Prim::composite) return std::nullopt;
                   return inline_region(target, regions[0], operands);
                 });
}

}  // namespace tensmith
