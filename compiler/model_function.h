// The C function that gives a library's model.
#pragma once

#include <absl/strings/ascii.h>

#include <algorithm>
#include <string>
#include <string_view>

#include "ir/error.h"

namespace tensmith {

inline constexpr std::string_view kModelFunction = "tensmith_model";

// Takes `CompileOptions::name`. Such a function cannot clash with the C library or a kernel.
inline std::string model_function(const std::string& name) {
  if (!std::ranges::all_of(name, [](char c) { return absl::ascii_isalnum(c) || c == '_'; })) {
    fail("the name '", name, "' may have only letters, digits and underscores");
  }
  return name.empty() ? std::string(kModelFunction) : concat("tensmith_", name, "_model");
}

}  // namespace tensmith
