// Turns one function of a program into a `runtime::HostFunction`.
#pragma once

#include <span>
#include <string>

#include "codegen/cpu/host_constants.h"
#include "codegen/cpu/kernels.h"
#include "ir/program.h"

namespace tensmith::cpu {

llvm::Function* emit_host_function(const std::string& symbol, const Function& function,
                                   const Program& program, std::span<const KernelInterface> kernels,
                                   HostConstants& constants);

}  // namespace tensmith::cpu
