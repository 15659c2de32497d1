// Norms of vectors, and distances between them. At a norm of 0 the derivative is 0.
#pragma once

#include "ops/scalar.h"

namespace tensmith::ops {

// A power whose derivative at 0 is taken to be 0, in both modes.
Value power_flat_at_zero(Value x, double exponent);

// The tensor as `dtype`, which must be a float, or complex if the tensor is.
Value norm_operand(Value x, OptionalDType dtype);
// An empty list of axes means all of them, and a `dtype` converts the input first.
Value vector_norm(Value x, const Scalar& order, const Ints& dims = {}, bool keepdim = false,
                  OptionalDType dtype = {});
// Along the last axis.
Value pairwise_distance(Value a, Value b, double order, double eps, bool keepdim = false);

}  // namespace tensmith::ops
