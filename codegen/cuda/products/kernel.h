// Matrix products and convolutions.
#pragma once

#include "codegen/cuda/emission.h"

namespace tensmith::cuda {

void emit_product(Emission& emission, const Stage& stage);

}  // namespace tensmith::cuda
