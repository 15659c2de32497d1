#include "passes/round_attention.h"

#include "ir/builder.h"
#include "ir/rewrite.h"

namespace tensmith {
namespace {

Value rounded(Value x, DType dtype) {
  const bool is_widened = x.node->prim == Prim::convert && x.node->operands[0].dtype() == dtype;
  return is_widened ? x.node->operands[0] : prims::convert(x, dtype);
}

}  // namespace

Graph round_attention(const Graph& graph) {
  return rewrite(
      graph,
      [](Graph&, const Node& node, const Values& operands,
         const std::vector<Region>&) -> std::optional<Values> {
        if (node.prim != Prim::composite || node.attributes.text("name") != "attention_product") {
          return std::nullopt;
        }
        const DType dtype = node.attributes.dtype("dtype");
        return Values{prims::matmul(rounded(operands[0], dtype), rounded(operands[1], dtype))};
      });
}

}  // namespace tensmith
