#include "passes/column_order.h"

#include <algorithm>

#include "ir/builder.h"
#include "ir/rewrite.h"
#include "passes/analysis/axes.h"
#include "passes/analysis/contraction.h"
#include "passes/analysis/preparable.h"
#include "passes/analysis/uses.h"

namespace tensmith {
namespace {

// The first of the axes that the product's columns are split into, if the node transposes those
// alone, and moves the last.
std::optional<int64_t> first_column_axis(const Node& node) {
  if (node.prim != Prim::transpose || node.operands[0].node->prim != Prim::reshape) {
    return std::nullopt;
  }
  const Value split = node.operands[0];
  const Value sums = split.node->operands[0];
  if (sums.node->prim != Prim::matmul || !is_tiled(*sums.node) ||
      sums.type().element_count() == 0) {
    return std::nullopt;
  }
  const Ints axes = node.attributes.ints("axes");
  const Ints identity = identity_axes(split.rank());
  const int64_t first = std::ranges::mismatch(axes, identity).in1 - axes.begin();
  const bool matches = axes.back() != identity.back() &&
                       product(std::span(split.shape()).subspan(first)) == sums.size(-1);
  return matches ? std::optional(first) : std::nullopt;
}

Value with_reordered_factor(const Node& transpose, Value split, int64_t first) {
  const Node& matmul = *split.node->operands[0].node;
  const Value factor = matmul.operands[1];
  Shape shape(factor.shape().begin(), factor.shape().end() - 1);
  Ints order = identity_axes(std::ssize(shape));
  const Ints axes = transpose.attributes.ints("axes");
  for (int64_t axis = first; axis < split.rank(); ++axis) {
    shape.push_back(split.size(axis));
    order.push_back(axes[axis] - first + factor.rank() - 1);
  }
  const Value reordered = prims::clone(prims::transpose(prims::reshape(factor, shape), order));
  const Values operands = {matmul.operands[0], prims::reshape(reordered, factor.shape())};
  return prims::reshape(split.graph().emit(Prim::matmul, operands, matmul.attributes)[0],
                        transpose.types[0].shape);
}

}  // namespace

Graph order_columns(const Graph& graph) {
  const Preparable preparable(graph);
  const Uses uses(graph);
  return rewrite(
      graph,
      [&](Graph&, const Node& node, const Values& operands,
          const std::vector<Region>&) -> std::optional<Values> {
        const std::optional<int64_t> first = first_column_axis(node);
        if (!first) return std::nullopt;
        const Value sums = node.operands[0].node->operands[0];
        const Value factor = sums.node->operands[1];
        if (preparable.is_fixed(factor) || !uses.is_single(sums) ||
            !uses.is_single(node.operands[0])) {
          return std::nullopt;
        }
        if (provably_less_equal(factor.size(-2), sums.size(-2))) {
          return Values{with_reordered_factor(node, operands[0], *first)};
        }
        return Values{prims::transpose(prims::clone(operands[0]), node.attributes.ints("axes"))};
      });
}

}  // namespace tensmith
