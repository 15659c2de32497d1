// The loops that take a tile through a block of the depth. They are unrolled, pause for
// prefetching, and leave out the taps that meet only padding.
#pragma once

#include "codegen/cpu/products/block.h"
#include "codegen/cpu/products/prefetch.h"

namespace tensmith::cpu {

struct DepthWalk {
  Exprs rows;  // of the tile
  int64_t unroll = 1;
  ProductPrefetcher* prefetcher = nullptr;
  // Gets the position within the block, and which of a trip's copies it is.
  absl::FunctionRef<Vals(const Exprs&, int64_t, const Vals&)> step;
};

Vals fold_depth(Frame& frame, const Stage& stage, const ProductPlan& plan,
                const ProductBlock& block, const DepthWalk& walk, const Vals& initial);

}  // namespace tensmith::cpu
