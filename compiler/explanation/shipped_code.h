// Finds the code of kernels in a finished library, and runs none of it.
#pragma once

#include <absl/functional/function_ref.h>

#include <map>
#include <set>
#include <string>
#include <string_view>

#include "compiler/artifact.h"
#include "ir/target.h"

namespace tensmith::explanation {

// Lends the library of the artifact's present target. That of a package lacks its weights.
void with_library(const Artifact& artifact, absl::FunctionRef<void(std::string_view)> use);

// By name, the disassembly of those functions that have a symbol.
std::map<std::string, std::string> read_machine_code(std::string_view library,
                                                     std::set<std::string> names,
                                                     Target::Architecture architecture);

// By name, the PTX of each function for a GPU.
std::map<std::string, std::string> read_ptx(std::string_view library);

}  // namespace tensmith::explanation
