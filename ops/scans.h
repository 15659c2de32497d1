// Running folds along an axis, besides `cumsum`; differences, and integrals of sampled functions.
#pragma once

#include "ops/scalar.h"

namespace tensmith::ops {

Value logcumsumexp(Value x, int64_t dim);

}  // namespace tensmith::ops
