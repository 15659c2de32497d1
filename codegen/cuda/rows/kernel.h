// Several maps and reductions that share rows, such as a softmax or a normalisation.
#pragma once

#include "codegen/cuda/emission.h"

namespace tensmith::cuda {

// Whether one kernel is better than one for each stage.
bool suits_rows(const Kernel& kernel, const Target& target);

void emit_rows(Emission& emission);

}  // namespace tensmith::cuda
