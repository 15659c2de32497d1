#include "passes/mixed_precision.h"

#include "ir/builder.h"
#include "ir/graph_queries.h"
#include "ir/rewrite.h"
#include "passes/analysis/contraction.h"
#include "passes/analysis/preparable.h"
#include "passes/builders/operand_forms.h"
#include "passes/builders/tile_transform.h"

namespace tensmith {
namespace {

// A slice that takes this share of a tensor, as of a joint projection, has others beside it.
constexpr int64_t kMostSlices = 4;

bool takes_little(const Node& view) {
  return view.prim == Prim::slice &&
         !provably_less_equal(view.operands[0].type().element_count(),
                              view.types[0].element_count() * kMostSlices);
}

// Winograd's transforms magnify the errors of their operands.
bool is_layer(const Node& node) {
  const Value factor = node.operands[1];
  return factor.dtype() == DType::f32 && is_tiled(node) &&
         !provably_less_equal(depth_of(node), kLeastLayerDepth - 1) &&
         !is_tile_transform(*without_views(factor).node);
}

// Whether the target multiplies two 16-bit operands faster than one of them by a float32.
bool gains_from_term(const Node& node, const Preparable& preparable, const Target& target) {
  const Value factor = node.operands[1];
  if (target.is_gpu()) return !has_few_rows(node);
  // Few rows gain nothing, but so all entry points read a weight in the same packing.
  return target.has_bf16_dot && target.mixed_type == DType::bf16 && preparable.is_dense(factor);
}

}  // namespace

Value rounded_early(Value x, DType dtype) {
  return change_before_views(x, takes_little, [&](Value source) {
    const Node& node = *source.node;
    const bool was_widened = node.prim == Prim::convert && node.operands[0].dtype() == dtype;
    return was_widened ? node.operands[0] : prims::convert(source, dtype);
  });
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
                   } else if (!preparable.is_early(without_views(node.operands[1]))) {
                     return std::nullopt;
                   }
                   operands[1] = rounded_early(operands[1], dtype);
                   return out.emit(node.prim, operands, node.attributes);
                 });
}

}  // namespace tensmith
