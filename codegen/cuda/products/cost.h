// Estimates what a tiled product takes. Times are in cycles of one multiprocessor.
#pragma once

#include "codegen/cuda/products/tiling.h"

namespace tensmith::cuda {

inline constexpr double kLaunchCycles = 4000;  // of a short kernel that waits for another

class ProductCost {
 public:
  struct Sizes {
    double batch = 1, rows = 1, columns = 1, depth = 1;
  };

  ProductCost(const ProductForm& form, const Target& target, const Sizes& sizes);

  // Whether the assembler will find registers for it, beside the other resident blocks.
  bool fits(const ProductTiling& tiling) const;
  int64_t spare_registers(const ProductTiling& tiling) const;

  double steps(const ProductTiling& tiling) const;
  double tiles(const ProductTiling& tiling) const;
  // For how long a step keeps a multiprocessor busy, with so many blocks on it.
  double step_cycles(const ProductTiling& tiling, double blocks) const;
  double cycles(const ProductTiling& tiling, double splits) const;

 private:
  int64_t places(const ProductTiling& tiling, const ProductOperand& operand) const;
  int64_t copies(const ProductTiling& tiling, const ProductOperand& operand) const;
  int64_t registers(const ProductTiling& tiling) const;

  const ProductForm& form_;
  const Target& target_;
  Sizes sizes_;
  int64_t bytes_, sum_bytes_;
  bool is_open_;  // some index takes 64 bits
};

// 1 for the sizes at which cuBLAS should be faster. Unless `scratch_bytes` is 0, it leaves each sum
// in so many bytes for a second launch.
Expr blas_pays(const ProductForm& form, const Target& target, int64_t scratch_bytes);

}  // namespace tensmith::cuda
