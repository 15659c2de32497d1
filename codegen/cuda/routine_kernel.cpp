#include "codegen/cuda/routine_kernel.h"

#include "codegen/cuda/body.h"
#include "codegen/cuda/scalar.h"

namespace tensmith::cuda {

bool emit_routine(Emission& /*emission*/) { return false; }

}  // namespace tensmith::cuda
