// A kernel's own arithmetic wraps. The host checks the sizes of all that is stored, but a kernel
// can also give a product of other sizes as a number, such as the element count of a broadcast.
#pragma once

#include "ir/program.h"

namespace tensmith::fusion {

// Has the host compute each such product first, so that the call fails if it overflows.
void check_products(Steps& steps, const std::vector<Kernel>& kernels);

}  // namespace tensmith::fusion
