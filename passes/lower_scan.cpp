#include "passes/lower_scan.h"

#include "ir/builder.h"
#include "ir/rewrite.h"

namespace tensmith {
namespace {

// The indices, in a stack of tensors of this shape, of the tensor at `step`.
Values indices_at(Value step, const Shape& shape) {
  Values indices{prims::broadcast(prims::reshape(step, Shape(shape.size(), 1)), shape)};
  for (int64_t axis = 0; axis < std::ssize(shape); ++axis) {
    indices.push_back(prims::positions(step.graph(), shape, axis));
  }
  return indices;
}

// The loop carries the scan's own values, then the stacked results, then the step number.
Values lower(Graph& graph, const Node& scan, const Values& operands, const Region& body) {
  const int64_t carried = scan.attributes.integer("carried");
  const int64_t results = std::ssize(scan.types);

  Values initial(operands.begin(), operands.begin() + carried);
  for (int64_t i = carried; i < results; ++i) {
    initial.push_back(prims::full(graph, scan.types[i], int64_t{0}));
  }
  initial.push_back(prims::constant(graph, DType::i64, int64_t{0}));
  const Value length = prims::sizes(graph, DType::i64, {}, {scan.attributes.expr("length")});

  auto proceed = [&](const Values& state) {
    return prims::apply(Prim::lt, {state.back(), length});
  };
  auto advance = [&](const Values& state) {
    const Value step = state.back();
    Values arguments(state.begin(), state.begin() + carried);
    for (int64_t i = carried; i < std::ssize(operands); ++i) {
      arguments.push_back(prims::gather(operands[i], indices_at(step, body.arguments[i].shape())));
    }
    Values next = inline_region(graph, body, arguments);
    for (int64_t i = carried; i < results; ++i) {
      next[i] = prims::scatter(state[i], next[i], indices_at(step, next[i].shape()),
                               prims::Combine::replace);
    }
    next.push_back(prims::apply(Prim::add, {step, prims::full_like(step, int64_t{1})}));
    return next;
  };
  Values final = prims::while_loop(initial, proceed, advance);
  final.pop_back();
  return final;
}

}  // namespace

Graph lower_scan(const Graph& graph) {
  return rewrite(graph,
                 [](Graph& target, const Node& node, const Values& operands,
                    const std::vector<Region>& regions) -> std::optional<Values> {
                   if (node.prim != Prim::scan) return std::nullopt;
                   return lower(target, node, operands, regions[0]);
                 });
}

}  // namespace tensmith
