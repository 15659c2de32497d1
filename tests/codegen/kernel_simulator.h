// Runs one kernel from its description.
#pragma once

#include <span>

#include "ir/kernel.h"

namespace tensmith::testing {

using Memory = std::span<std::byte>;

// What memory holds before it is written: a NaN for every float type.
inline constexpr std::byte kUnwritten{0xff};

// `sizes` gives the values of the kernel's symbols. A bad access or index is an Error.
void simulate(const Kernel& kernel, std::vector<Memory> buffers, const Substitution& sizes);

}  // namespace tensmith::testing
