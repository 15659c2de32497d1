// The Error of an operator that no call could run at the sizes that it is given. Unlike one about
// what is unsupported, it does no harm in a branch that is not taken.
#pragma once

#include "ir/error.h"

namespace tensmith::ops {

class ImpossibleSizes : public Error {
 public:
  explicit ImpossibleSizes(const std::string& message) : Error(Kind::user, message) {}
};

}  // namespace tensmith::ops
