// Chooses which tensors an artifact holds, and writes them.
#pragma once

#include <absl/functional/function_ref.h>

#include <cstddef>
#include <string>

#include "codegen/cpu/host.h"
#include "ir/program.h"

namespace tensmith {

// An artifact holds what its entry points read. So that a parameter can be replaced, it also holds
// the literals and the small parameters that are prepared along with one.
cpu::WeightLayout lay_out_weights(const Program& program);

// Both write into `weights`, which starts as zeros. The first copies what needs no preparation.
void copy_weights(const Program& program, const cpu::WeightLayout& layout, std::byte* weights);

// `library` has the program's preparations, compiled for this machine.
void prepare_weights(const Program& program, const cpu::WeightLayout& layout,
                     const std::string& library, std::byte* weights,
                     absl::FunctionRef<void(size_t done, size_t total)> progress);

}  // namespace tensmith
