// Kernels that differ only in the names of their sizes are compiled once. Each layer's key-value
// cache has a length of its own, for one.
#pragma once

#include "ir/kernel.h"

namespace tensmith::fusion {

// The kernel with its symbols named by their positions. They keep their bounds.
Kernel anonymous(Kernel kernel);

}  // namespace tensmith::fusion
