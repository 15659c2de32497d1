// Links kernels, host code and the runtime into a shared library.
#pragma once

#include <cstdint>
#include <span>
#include <string>

#include "compiler/model_function.h"
#include "ir/target.h"

namespace tensmith {

// The library can be loaded, but has only a placeholder for its `weight_bytes` of weights.
// `function` is one more name for the model's.
std::string link_library(std::span<const std::string> objects, int64_t weight_bytes,
                         const Target& target, std::string_view function = kModelFunction);

}  // namespace tensmith
