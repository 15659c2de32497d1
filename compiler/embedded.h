// Files that the build puts inside the compiler.
#pragma once

#include <string_view>

#include "ir/target.h"

namespace tensmith {

// An archive of the runtime's objects. An Error if this build has none for the architecture.
std::string_view embedded_runtime(const Target& target);

// The text of runtime/tensmith_model.h.
std::string_view embedded_abi_header();

}  // namespace tensmith
