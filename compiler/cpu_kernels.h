// Compiles some of a program's kernels for a processor that the program was not made for.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "codegen/cpu/kernels.h"
#include "ir/program.h"

namespace tensmith {

// Compiles those that `wanted` marks, and those of the preparations. Every kernel of the program
// has a place in the interfaces.
cpu::CompiledKernels compile_preparations_and(std::vector<bool> wanted, const Program& program,
                                              std::span<const std::string> names,
                                              const Target& target,
                                              const cpu::KernelOptions& options = {});

}  // namespace tensmith
