// Turns a core graph into a program: chooses which values reach memory, fuses the rest into
// kernels, and moves work that depends only on stored tensors into preparations.
#pragma once

#include "ir/program.h"

namespace tensmith {

// The graph holds no composite and no scan. The program has one entry, "main", and its temporaries
// are not yet placed.
Program fuse(const Graph& graph);

}  // namespace tensmith
