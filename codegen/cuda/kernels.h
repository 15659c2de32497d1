// Turns a program's kernels into CUDA C++ that needs no header.
#pragma once

#include <string>

#include "codegen/cuda/kernel_plan.h"
#include "ir/program.h"
#include "ir/target.h"

namespace tensmith::cuda {

struct KernelSource {
  KernelPlan plan;
  std::string text;  // follows the prelude
};

// The functions' names start with `name`.
KernelSource emit_kernel(const Kernel& kernel, const Target& target, const std::string& name);

// Whether a kernel of several stages should stay one. Fusion must ask, as the others have no code.
bool suits_gpu(const Kernel& kernel, const Target& target);

// Gives each launch of an entry point whose plan needs scratch memory one more buffer, after those
// of its kernel, for the memory plan to place.
void add_scratch_buffers(Program& program, const Target& target);

}  // namespace tensmith::cuda
