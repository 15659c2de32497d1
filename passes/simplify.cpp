#include "passes/simplify.h"

#include <algorithm>
#include <cmath>

#include "ir/builder.h"
#include "ir/known_values.h"
#include "ir/rewrite.h"
#include "passes/analysis/uses.h"
#include "passes/fold_constants.h"
#include "passes/simplify/rules.h"

namespace tensmith {
namespace rules {

bool is_splat_of(Value x, double number) {
  const auto element = splat_value(x);
  if (!element) return false;
  if (const auto* real = std::get_if<double>(&*element)) {
    return *real == number && std::signbit(*real) == std::signbit(number);
  }
  return static_cast<double>(std::get<int64_t>(*element)) == number;
}

bool is_empty(const Shape& shape) { return std::ranges::count(shape, Expr(0)) != 0; }

Value emit(Context& context, Prim prim, const Values& operands, const Attributes& attributes) {
  Graph& graph = operands[0].graph();
  if (const auto folded = fold(graph, prim, operands, attributes, context.folded)) return *folded;
  Simpler simpler;
  if (has_trait(prim, trait::elementwise)) {
    simpler = algebra(context, prim, operands, attributes);
    if (!simpler) simpler = hoist(context, prim, operands, attributes);
  } else {
    simpler = movement(context, prim, operands, attributes);
    if (!simpler) simpler = accumulation(context, prim, operands, attributes);
  }
  return simpler ? *simpler : graph.emit(prim, operands, attributes)[0];
}

}  // namespace rules

Graph simplify(const Graph& graph) {
  const Uses uses(graph);
  const absl::flat_hash_set<Value> exact = rules::find_exact_values(graph);
  rules::Context context;
  return rewrite(graph,
                 [&](Graph& target, const Node& node, const Values& operands,
                     const std::vector<Region>& regions) -> std::optional<Values> {
                   if (!regions.empty()) return fold_control(target, node, operands, regions);
                   if (operands.empty() || has_trait(node.prim, trait::effect) ||
                       has_trait(node.prim, trait::opaque)) {
                     return std::nullopt;
                   }
                   // A scatter into nothing still has indices to refuse.
                   if (rules::is_empty(node.types[0].shape) && node.prim != Prim::scatter) {
                     return Values{prims::full(target, node.types[0], int64_t{0})};
                   }
                   for (size_t i = 0; i < operands.size(); ++i) {
                     if (!uses.is_single(node.operands[i])) context.shared.insert(operands[i]);
                   }
                   context.exact = exact.contains(node.result());
                   return Values{rules::emit(context, node.prim, operands, node.attributes)};
                 });
}

}  // namespace tensmith
