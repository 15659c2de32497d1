// Maps, reductions and ordered stages.
#pragma once

#include "codegen/cpu/stage_code.h"

namespace tensmith::cpu {

// For a stage that is a kernel by itself, and for one that is a part of a kernel.
KernelInterface emit_loop_kernel(Frame& frame, const Stage& stage);
StageCode loop_stage(Frame& frame, const Stage& stage);

}  // namespace tensmith::cpu
