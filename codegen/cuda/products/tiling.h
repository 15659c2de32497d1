// How blocks and warps share a product.
#pragma once

#include "codegen/cuda/kernel_plan.h"
#include "codegen/cuda/products/form.h"

namespace tensmith::cuda {

// On a multiprocessor. One can multiply while the other waits at a barrier or runs its epilogue.
inline constexpr int kResidentTiles = 2;
// Of a block, so that both fit an A100's 164 KB. That covers the latency of device memory.
inline constexpr int64_t kTileSharedBytes = 72 << 10;

struct ProductTiling {
  int64_t rows = 0, columns = 0;  // of a block's results
  int64_t depth = 0;              // that it takes in one step
  int64_t warp_rows = 0, warp_columns = 0;
  int64_t slices = 1;  // so many warps share the depth of a step
  int64_t stages = 2;  // the step at hand, and those on their way
  int64_t shared_bytes = 0;
  int64_t spare_registers = 0;  // of a thread, which cost the grid nothing
  Expr splits = 1;     // so many blocks share the steps, and a second launch adds their sums
  Expr condition = 1;  // 1 for the sizes that it serves, else 0

  int threads() const {
    return static_cast<int>(rows / warp_rows * (columns / warp_columns) * slices * kWarpThreads);
  }
};

// The fastest by estimate. Exactly one serves each size; a size that is open may get two.
std::vector<ProductTiling> choose_tilings(const ProductForm& form, const Target& target);

}  // namespace tensmith::cuda
