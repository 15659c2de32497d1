#include "ir/graph_queries.h"

#include <algorithm>

namespace tensmith {

bool any_node(const Region& region, NodeTest test) {
  return std::ranges::any_of(region.nodes,
                             [&](const Node* node) { return is_or_holds(*node, test); });
}

bool is_or_holds(const Node& node, NodeTest test) {
  return test(node) || std::ranges::any_of(node.regions, [&](const Region& inner) {
           return any_node(inner, test);
         });
}

void for_each_node(const Region& region, absl::FunctionRef<void(const Node&)> visit) {
  for (const Node* node : region.nodes) {
    visit(*node);
    for (const Region& inner : node->regions) for_each_node(inner, visit);
  }
}

bool holds_dtype(const Region& region, bool (*test)(DType)) {
  const auto takes = [&](const Region& any) {
    return std::ranges::any_of(any.arguments, test, &Value::dtype);
  };
  return takes(region) || any_node(region, [&](const Node& node) {
           return std::ranges::any_of(node.types, test, &Type::dtype) ||
                  std::ranges::any_of(node.regions, takes);
         });
}

Value without_views(Value value) {
  while (has_trait(value.node->prim, trait::view)) value = value.node->operands[0];
  return value;
}

Value without_reshapes(Value value) {
  while (value.node->prim == Prim::reshape) value = value.node->operands[0];
  return value;
}

bool has_symbols(const Attributes& attributes) {
  return !std::ranges::all_of(attributes.entries(), [](const Attributes::Entry& entry) {
    return std::ranges::all_of(exprs_in(entry.second), &Expr::is_constant);
  });
}

}  // namespace tensmith
