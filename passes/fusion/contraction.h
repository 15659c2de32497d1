// Which kind of kernel a matrix product or a convolution becomes.
#pragma once

#include "ir/graph.h"

namespace tensmith::fusion {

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

}  // namespace tensmith::fusion
