// Links kernels, host code and the runtime into a shared library.
#pragma once

#include <cstdint>
#include <span>
#include <string>

#include "ir/target.h"

namespace tensmith {

// The library can be loaded, but has only a placeholder for its `weight_bytes` of weights.
std::string link_library(std::span<const std::string> objects, int64_t weight_bytes,
                         const Target& target);

}  // namespace tensmith
