// Makes names from a model fit for symbols and C source.
#pragma once

#include <absl/strings/ascii.h>

#include <string>
#include <string_view>

namespace tensmith {

// Keeps the letters and digits, with one underscore for each gap between them.
inline std::string to_identifier(std::string_view text) {
  std::string identifier;
  bool in_gap = false;
  for (const char c : text) {
    const bool keep = absl::ascii_isalnum(c);
    if (keep && in_gap && !identifier.empty()) identifier += '_';
    if (keep) identifier += c;
    in_gap = !keep;
  }
  return identifier;
}

}  // namespace tensmith
