#include "codegen/cuda/attention_kernel.h"

#include "codegen/cuda/body.h"
#include "codegen/cuda/scalar.h"

namespace tensmith::cuda {

bool suits_attention(const Kernel& /*kernel*/, const Target& /*target*/) { return false; }

void emit_attention(Emission& /*emission*/) { bug("no attention"); }

}  // namespace tensmith::cuda
