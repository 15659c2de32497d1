// The targets that a user's options ask for, with the precision that they allow.
#pragma once

#include <string_view>
#include <vector>

#include "compiler/options.h"
#include "ir/target.h"

namespace tensmith {

// Takes names between commas. Neither their order nor a repeated one changes the result.
std::vector<Target> find_targets(std::string_view names);

// Both refuse options that do not go together. The second refuses several targets too.
std::vector<Target> targets_of(const CompileOptions& options);
Target target_of(const CompileOptions& options);

}  // namespace tensmith
