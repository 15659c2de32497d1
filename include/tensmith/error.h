// The one exception type of tensmith. It keeps a user's mistake apart from a compiler bug.
#pragma once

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

}  // namespace tensmith
