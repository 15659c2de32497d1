// Attention: two products with a softmax between them, whose scores never leave the registers.
#pragma once

#include "codegen/cuda/emission.h"

namespace tensmith::cuda {

bool suits_attention(const Kernel& kernel, const Target& target);

void emit_attention(Emission& emission);

}  // namespace tensmith::cuda
