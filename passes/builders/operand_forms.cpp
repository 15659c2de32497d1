#include "passes/builders/operand_forms.h"

#include <vector>

#include "ir/builder.h"
#include "ir/graph_queries.h"
#include "passes/analysis/axes.h"

namespace tensmith {

Value zero_padded(Value x, Exprs low, Exprs high) {
  return prims::pad(x, prims::constant(x.graph(), x.dtype(), 0.0), std::move(low), std::move(high));
}

Value padded_to(Value x, int64_t axis, const Expr& size) {
  Exprs high(x.rank());
  high[axis < 0 ? axis + x.rank() : axis] = size - x.size(axis);
  return zero_padded(x, Exprs(x.rank()), std::move(high));
}

Value store_in_order(Value x, const Ints& order) {
  return prims::transpose(prims::clone(prims::transpose(x, order)), inverse(order));
}

Value store_with_axis_moved(Value x, int64_t from, int64_t to) {
  Ints order = identity_axes(x.rank());
  order.erase(order.begin() + from);
  order.insert(order.begin() + to, from);
  return store_in_order(x, order);
}

Value change_before_views(Value x, NodeTest stops, absl::FunctionRef<Value(Value)> change) {
  std::vector<const Node*> views;
  for (; has_trait(x.node->prim, trait::view) && !stops(*x.node); x = x.node->operands[0]) {
    views.push_back(x.node);
  }
  x = change(x);
  for (; !views.empty(); views.pop_back()) {
    x = x.graph().emit(views.back()->prim, {x}, views.back()->attributes)[0];
  }
  return x;
}

}  // namespace tensmith
