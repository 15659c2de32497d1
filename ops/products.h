// Matrix products.
#pragma once

#include <string>

#include "ops/scalar.h"

namespace tensmith::ops {

Value matmul(Value a, Value b);  // by NumPy's rules for vectors and batches
Value linear(Value x, Value weight, OptionalValue bias = {});  // the weight is [out, in]
// beta * addend + alpha * (a @ b). With a beta of 0, the addend is not read.
Value addmm(Value addend, Value a, Value b, const Scalar& beta = 1, const Scalar& alpha = 1);
Value einsum(const std::string& equation, const Values& tensors);

}  // namespace tensmith::ops
