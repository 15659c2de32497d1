// Pointwise work, gathers and transposes.
#pragma once

#include "codegen/cuda/emission.h"

namespace tensmith::cuda {

// The stage need not be one of the kernel's own: it may use scratch buffers.
void emit_map(Emission& emission, const Stage& stage);

}  // namespace tensmith::cuda
