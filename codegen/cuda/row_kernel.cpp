#include "codegen/cuda/row_kernel.h"

#include "codegen/cuda/body.h"
#include "codegen/cuda/scalar.h"

namespace tensmith::cuda {

bool suits_rows(const Kernel& /*kernel*/, const Target& /*target*/) { return false; }

void emit_rows(Emission& /*emission*/) { bug("no rows"); }

}  // namespace tensmith::cuda
