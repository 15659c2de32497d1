// Joining and cutting vectors by value.
#pragma once

#include <cstddef>
#include <optional>

namespace tensmith {

template <class Items>
Items joined(Items first, const Items& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

// The items from `begin` to `end`, or to the last.
template <class Items>
Items part(const Items& items, size_t begin, std::optional<size_t> end = {}) {
  return {items.begin() + static_cast<ptrdiff_t>(begin),
          items.begin() + static_cast<ptrdiff_t>(end.value_or(items.size()))};
}

}  // namespace tensmith
