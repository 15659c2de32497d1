// Turns a core graph into a program: chooses which values reach memory, fuses the rest into
// kernels, and moves work that depends only on stored tensors into preparations.
#pragma once

#include <functional>

#include "ir/program.h"

namespace tensmith {

// What a target wants otherwise than a CPU.
struct FusionOptions {
  // Whether the stages of a kernel should stay together. Empty for always.
  std::function<bool(const Kernel&)> keeps_together;
  // Whether a product's first operand is worth copying if it is transposed.
  bool turns_terms = true;
};

// The graph holds no scan, and no composite but tile transforms. The program has one entry, "main",
// and its temporaries are not yet placed. The options do not apply to preparations.
Program fuse(const Graph& graph, const FusionOptions& options = {});

}  // namespace tensmith
