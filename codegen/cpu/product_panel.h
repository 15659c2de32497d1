// Copies a block of a product's factor into a panel, where the tiles read it as whole vectors.
#pragma once

#include "codegen/cpu/product_block.h"

namespace tensmith::cpu {

// The buffer gets a row for each position of the depth block. Lanes beyond the last column hold
// anything; no result depends on them.
void copy_panel(Frame& frame, const Stage& stage, const ProductPlan& plan,
                const ProductBlock& block, int buffer);

}  // namespace tensmith::cpu
