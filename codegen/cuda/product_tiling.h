// Chooses how blocks and warps share a product, by an estimate of the time that each way takes.
#pragma once

#include "codegen/cuda/kernel_plan.h"
#include "codegen/cuda/product_form.h"

namespace tensmith::cuda {

struct ProductTiling {
  int64_t rows = 0, columns = 0;  // of a block's results
  int64_t depth = 0;              // that it takes in one step
  int64_t warp_rows = 0, warp_columns = 0;
  int64_t slices = 1;  // so many warps share the depth of a step
  int64_t stages = 2;  // the step at hand, and those on their way
  Expr splits = 1;     // so many blocks share the steps, and a second launch adds their sums
  int64_t shared_bytes = 0;

  int threads() const {
    return static_cast<int>(rows / warp_rows * (columns / warp_columns) * slices * kWarpThreads);
  }
};

ProductTiling choose_tiling(const ProductForm& form, const Target& target);

// Not 0 for the sizes at which cuBLAS should be faster, even if a second launch must follow it.
Expr blas_pays(const ProductForm& form, const Target& target, bool with_second_launch);

}  // namespace tensmith::cuda
