// Which kind of kernel a matrix product or a convolution becomes.
#pragma once

#include "ir/graph.h"

namespace tensmith::fusion {

// Whether each group of a convolution reads one channel, so that vectors run across the groups.
inline bool is_depthwise(const Node& node) {
  const Value weight = node.operands[1];
  return node.prim == Prim::convolution && weight.size(-2) == 1 && weight.size(0) != 1;
}

// Whether the node fills a register tile. The others are plain reductions.
inline bool is_tiled(const Node& node) {
  const Value factor = node.operands[1];
  return is_float(factor.dtype()) && compute_type(factor.dtype()) == node.types[0].dtype &&
         factor.size(-1) != 1 && !is_depthwise(node);
}

}  // namespace tensmith::fusion
