// What a program's launches tell of its kernels: which are used, and what to call them.
#pragma once

#include <absl/functional/function_ref.h>

#include <string>
#include <vector>

#include "ir/program.h"

namespace tensmith {

void for_each_launch(const Function& function, absl::FunctionRef<void(const Launch&)> visit);

// By kernel, whether an entry point launches it.
std::vector<bool> kernels_of_entries(const Program& program);

// A distinct C identifier for each kernel, after the node that first launches it.
std::vector<std::string> name_kernels(const Program& program);

}  // namespace tensmith
