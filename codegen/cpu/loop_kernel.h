// Kernels of maps, reductions and ordered stages.
#pragma once

#include "codegen/cpu/frame.h"

namespace tensmith::cpu {

KernelInterface emit_loop_kernel(Frame& frame, const Kernel& kernel);

}  // namespace tensmith::cpu
