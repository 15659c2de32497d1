// Turns one function of a program into a `runtime::HostFunction`.
#pragma once

#include <string>

#include "codegen/cpu/host/steps.h"
#include "ir/program.h"

namespace tensmith::cpu {

llvm::Function* emit_host_function(const std::string& symbol, const Function& function,
                                   const Program& program, StepEmitter& steps,
                                   HostConstants& constants);

}  // namespace tensmith::cpu
