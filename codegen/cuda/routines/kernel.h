// The routines that have code for a GPU.
#pragma once

#include "codegen/cuda/emission.h"

namespace tensmith::cuda {

// False, with nothing emitted, for a routine that must run on the host.
bool emit_routine(Emission& emission);

}  // namespace tensmith::cuda
