// The part of a product that is computed at a time: some tiles of one panel, over a block of the
// depth.
#pragma once

#include "codegen/cpu/bodies/body.h"
#include "codegen/cpu/products/plan.h"

namespace tensmith::cpu {

struct ProductBlock {
  // At a position within the block's depth.
  Point at_depth(const Stage& stage, Exprs position) const {
    for (size_t axis = 0; axis < position.size(); ++axis) {
      position[axis] = position[axis] + depth[axis].begin;
    }
    return batch.with(stage.serial, position);
  }

  Point batch;
  Range tiles;
  Range columns;
  Expr number;  // among the depth blocks
  Ranges depth;
};

}  // namespace tensmith::cpu
