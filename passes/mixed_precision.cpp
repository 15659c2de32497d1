#include "passes/mixed_precision.h"

#include "ir/builder.h"
#include "ir/rewrite.h"
#include "passes/fusion/contraction.h"
#include "passes/fusion/view_index.h"
#include "passes/preparable.h"
#include "passes/tile_transform.h"

namespace tensmith {
namespace {

// A shallower product is rather geometry than a layer: it makes rotary angles or a sampling grid,
// whose errors no long sum averages out.
constexpr int64_t kLeastDepth = 16;
// So few rows wait for their weights, and use no tensor core.
constexpr int64_t kFewRows = 2;
// A slice that takes this share of a tensor, as of a joint projection, has others beside it.
constexpr int64_t kMostSlices = 4;

// Winograd's transforms magnify the errors of their operands.
bool is_layer(const Node& node) {
  const Value factor = node.operands[1];
  const bool convolves = node.prim == Prim::convolution;
  const Expr depth = convolves ? product(std::span(factor.shape()).subspan(1, factor.rank() - 2))
                               : factor.size(-2);
  return factor.dtype() == DType::f32 && fusion::is_tiled(node) &&
         !provably_less_equal(depth, kLeastDepth - 1) &&
         !is_tile_transform(*fusion::without_views(factor).node);
}

// Whether the target multiplies two 16-bit operands faster than one of them by a float32.
bool gains_from_term(const Node& node, const Preparable& preparable, const Target& target) {
  const Value factor = node.operands[1];
  if (target.is_gpu()) {
    return node.prim != Prim::matmul || !provably_less_equal(node.operands[0].size(-2), kFewRows);
  }
  // Few rows gain nothing, but so all entry points read a weight in the same packing.
  return target.has_bf16_dot && target.mixed_type == DType::bf16 && preparable.is_dense(factor);
}

}  // namespace

Value rounded_early(Value x, DType dtype) {
  const Node& node = *x.node;
  if (node.prim == Prim::convert && node.operands[0].dtype() == dtype) return node.operands[0];
  const bool takes_little =
      node.prim == Prim::slice && !provably_less_equal(node.operands[0].type().element_count(),
                                                       x.type().element_count() * kMostSlices);
  if (!has_trait(node.prim, trait::view) || takes_little) return prims::convert(x, dtype);
  return x.graph().emit(node.prim, {rounded_early(node.operands[0], dtype)}, node.attributes)[0];
}

Graph mix_precision(const Graph& graph, const Target& target) {
  const Preparable preparable(graph);
  const DType dtype = target.mixed_type.value_or(DType::f32);
  return rewrite(graph,
                 [&](Graph& out, const Node& node, Values operands,
                     const std::vector<Region>&) -> std::optional<Values> {
                   if (!has_trait(node.prim, trait::contraction) || !is_layer(node)) {
                     return std::nullopt;
                   }
                   if (gains_from_term(node, preparable, target)) {
                     operands[0] = rounded_early(operands[0], dtype);
                   } else if (!preparable.is_early(fusion::without_views(node.operands[1]))) {
                     return std::nullopt;
                   }
                   operands[1] = rounded_early(operands[1], dtype);
                   return out.emit(node.prim, operands, node.attributes);
                 });
}

}  // namespace tensmith
