// The kernel of a product: a block sums one tile of results while the operands stream through its
// shared memory, and then runs the epilogue on it.
#pragma once

#include "codegen/cuda/emission.h"
#include "codegen/cuda/products/form.h"
#include "codegen/cuda/products/tiling.h"

namespace tensmith::cuda {

// Where the depth is split, the sums go to the buffer `partial_sums` in place of the epilogue, as
// [split, batch, row, column].
void emit_tiles(Emission& emission, const ProductForm& form, const ProductTiling& tiling,
                int partial_sums);

}  // namespace tensmith::cuda
