// The one exception type of the compiler. It keeps a user's mistake apart from a compiler bug.
#pragma once

#include <absl/strings/str_cat.h>

#include <stdexcept>
#include <string>

namespace tensmith {

class Error : public std::runtime_error {
 public:
  enum class Kind { user, internal };

  Error(Kind kind, const std::string& message) : std::runtime_error(message), kind_(kind) {}
  Kind kind() const { return kind_; }

 private:
  Kind kind_;
};

// Refuses a model, an input or an option.
template <class... Parts>
[[noreturn]] void fail(const Parts&... parts) {
  throw Error(Error::Kind::user, absl::StrCat(parts...));
}

// Reports a broken invariant of the compiler itself.
template <class... Parts>
[[noreturn]] void bug(const Parts&... parts) {
  throw Error(Error::Kind::internal, absl::StrCat(parts...));
}

}  // namespace tensmith
