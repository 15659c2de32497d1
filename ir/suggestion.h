// Helps with a name that a user has mistyped.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace tensmith {

// For a message, right after the unknown name: " (did you mean 'batch'?)", or nothing if none of
// the names is close.
std::string did_you_mean(std::string_view given, const std::vector<std::string>& names);

// Refuses a `kind` of thing, such as "precision", that is not among the choices.
void require_choice(std::string_view kind, std::string_view given,
                    std::span<const std::string_view> choices);

// For a message: "'a', 'b'", "none", or the first few "and 30 more".
std::string list_names(const std::vector<std::string>& names);

}  // namespace tensmith
