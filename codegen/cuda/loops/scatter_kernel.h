// Scatters, with the results of applying their updates one after another.
#pragma once

#include "codegen/cuda/emission.h"

namespace tensmith::cuda {

void emit_scatter(Emission& emission, const Stage& stage);

}  // namespace tensmith::cuda
