// Determinants and their logarithms, from LU factors.
#pragma once

#include "ops/scalar.h"

namespace tensmith::ops {

Value determinant(Value x);

}  // namespace tensmith::ops
