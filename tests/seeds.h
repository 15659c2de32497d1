// The seeds of a random test. TENSMITH_SEED names the first, and TENSMITH_SEED_COUNT their number.
#pragma once

#include <cstdint>
#include <cstdlib>
#include <ranges>
#include <string>

namespace tensmith {

inline auto seeds(uint64_t usual_count) {
  auto setting = [](const char* name, uint64_t usual) -> uint64_t {
    const char* text = std::getenv(name);
    return text == nullptr ? usual : std::stoull(text);
  };
  uint64_t first = setting("TENSMITH_SEED", 0);
  return std::views::iota(first, first + setting("TENSMITH_SEED_COUNT", usual_count));
}

}  // namespace tensmith
