// Running folds and scatters.
#pragma once

#include "codegen/cuda/emission.h"

namespace tensmith::cuda {

void emit_ordered(Emission& emission, const Stage& stage);

}  // namespace tensmith::cuda
