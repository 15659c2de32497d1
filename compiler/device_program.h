// Compiles the kernels of a program's entry points for a GPU.
#pragma once

#include <span>
#include <string>

#include "codegen/cpu/device_program.h"
#include "codegen/cuda/modules.h"
#include "ir/program.h"

namespace tensmith {

// An Error unless NVRTC is there, and knows the target.
void require_device_compiler(const Target& target);

cpu::DeviceProgram compile_device_program(const Program& program,
                                          std::span<const std::string> names, const Target& target,
                                          const cuda::ModuleOptions& options);

// By kernel, whether an entry point runs it on the CPU.
std::vector<bool> host_steps_of(const cpu::DeviceProgram& device);

}  // namespace tensmith
