// Turns a core graph into a program: chooses which values reach memory, fuses the rest into
// kernels, and moves work that depends only on stored tensors into preparations.
#pragma once

#include <functional>

#include "ir/program.h"

namespace tensmith {

// Whether the stages of a kernel should stay together. Empty for always.
using GroupTest = std::function<bool(const Kernel&)>;

// The graph holds no composite and no scan. The program has one entry, "main", and its temporaries
// are not yet placed. The test does not apply to preparations.
Program fuse(const Graph& graph, const GroupTest& keeps_together = {});

}  // namespace tensmith
