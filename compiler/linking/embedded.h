// Files that the build puts inside the compiler.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "ir/target.h"

namespace tensmith {

// Archives of the runtime for those compiled objects; the first to define a symbol serves. An Error
// if this build lacks, for the architecture, a part that they need.
std::vector<std::string_view> embedded_runtime(const Target& target,
                                               std::span<const std::string> objects);

// The text of runtime/tensmith_model.h.
std::string_view embedded_abi_header();

}  // namespace tensmith
