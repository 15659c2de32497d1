// General linear systems, for matrices that are precise already (see matrices.h). Batches
// broadcast.
#pragma once

#include "ops/scalar.h"

namespace tensmith::ops {

struct LuFactors {
  Value lu, pivots, info;
};
LuFactors eliminate(Value a);  // without a derivative

// Where A is singular, `invert` gives infinities or NaN, and `invert_or_fail` fails the call.
Value invert(Value a);
Value invert_or_fail(Value a);

// Whether PyTorch reads the B of A X = B as vectors: it has one axis, or all of A's but the last.
bool holds_vectors(Value a, Value b);

}  // namespace tensmith::ops
