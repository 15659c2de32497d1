// Offers a product of plain strided matrices to cuBLAS, for the sizes at which that pays.
#pragma once

#include "codegen/cuda/emission.h"
#include "codegen/cuda/products/form.h"

namespace tensmith::cuda {

// An epilogue becomes a map over the sums, which cuBLAS leaves in scratch memory.
void offer_to_blas(Emission& emission, const Stage& stage, const ProductForm& form);

}  // namespace tensmith::cuda
