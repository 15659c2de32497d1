// Throws an Error, for a user's mistake or for a compiler bug.
#pragma once

#include <absl/strings/str_cat.h>

#include <string>
#include <string_view>
#include <type_traits>

#include "tensmith/error.h"  // IWYU pragma: export

namespace tensmith {

namespace detail {
// abseil's string view can be a type of its own.
inline absl::string_view piece(std::string_view text) { return {text.data(), text.size()}; }
template <class Part>
  requires(!std::is_convertible_v<Part, std::string_view>)
const Part& piece(const Part& part) {
  return part;
}
}  // namespace detail

// Joins strings and numbers.
template <class... Parts>
std::string concat(const Parts&... parts) {
  return absl::StrCat(detail::piece(parts)...);
}

// Refuses a model, an input or an option.
template <class... Parts>
[[noreturn]] void fail(const Parts&... parts) {
  throw Error(Error::Kind::user, concat(parts...));
}

// Reports a broken invariant of the compiler itself.
template <class... Parts>
[[noreturn]] void bug(const Parts&... parts) {
  throw Error(Error::Kind::internal, concat(parts...));
}

}  // namespace tensmith
