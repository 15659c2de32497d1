// What the passes ask about a matrix product or a convolution: its depth, and which kind of kernel
// it becomes.
#pragma once

#include "ir/graph.h"

namespace tensmith {

// How many products meet in one sum.
inline Expr depth_of(const Node& node) {
  const Value factor = node.operands[1];
  if (node.prim == Prim::matmul) return factor.size(-2);
  return product(std::span(factor.shape()).subspan(1, factor.rank() - 2));
}

// A shallower product is rather geometry than a layer: it makes rotary angles or a sampling grid,
// whose rounding errors no long sum averages out.
constexpr int64_t kLeastLayerDepth = 16;

// So few rows wait for their factor. They are cheapest as dot products that read it along its
// depth, with no panels and no tensor cores.
inline bool has_few_rows(const Node& node) {
  constexpr int64_t kFewRows = 2;
  return node.prim == Prim::matmul && provably_less_equal(node.operands[0].size(-2), kFewRows);
}

// Whether each group of a convolution reads one channel, so that vectors run across the groups.
inline bool is_depthwise(const Node& node) {
  const Value weight = node.operands[1];
  return node.prim == Prim::convolution && weight.size(-2) == 1 && weight.size(0) != 1;
}

inline bool fills_tile(const Node& node) {
  return node.operands[1].size(-1) != 1 && !is_depthwise(node);
}

// Whether the node runs in register tiles, as integers do once they are packed. The others are
// plain reductions.
inline bool is_tiled(const Node& node) {
  const DType factor = node.operands[1].dtype();
  return fills_tile(node) && (is_float(factor) ? compute_type(factor) == node.types[0].dtype
                                               : node.attributes.integer("panel") != 0);
}

}  // namespace tensmith
