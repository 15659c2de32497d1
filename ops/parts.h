// For the operators that make a number of tensors one by one, which a model file chooses freely.
#pragma once

#include "ir/error.h"
#include "ir/limits.h"

namespace tensmith::ops {

inline void require_few_parts(int64_t count) {
  if (count > limits::kParts) fail("cannot make ", count, " parts; the limit is ", limits::kParts);
}

}  // namespace tensmith::ops
