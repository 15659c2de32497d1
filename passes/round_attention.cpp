#include "passes/round_attention.h"

#include "ir/builder.h"
#include "ir/graph_queries.h"
#include "ir/rewrite.h"
#include "passes/mixed_precision.h"

namespace tensmith {

Graph round_attention(const Graph& graph) {
  return rewrite(graph,
                 [](Graph&, const Node& node, const Values& operands,
                    const std::vector<Region>&) -> std::optional<Values> {
                   if (!is_composite(node, "attention_product")) return std::nullopt;
                   const DType dtype = node.attributes.dtype("dtype");
                   return Values{prims::matmul(rounded_early(operands[0], dtype),
                                               rounded_early(operands[1], dtype))};
                 });
}

}  // namespace tensmith
