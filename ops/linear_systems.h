// Linear systems, for matrices that are precise already (see matrices.h). Batches broadcast.
#pragma once

#include "ops/scalar.h"

namespace tensmith::ops {

enum class Triangle : uint8_t { lower, upper };
enum class Diagonal : uint8_t { stored, unit };

// X in A X = B, for that triangle of A.
Value solve_triangular(Value a, Value b, Triangle triangle, Diagonal diagonal = Diagonal::stored);
Value invert_triangular(Value a, Triangle triangle, Diagonal diagonal = Diagonal::stored);

// Where A is singular, `invert` gives infinities or NaN, and `invert_or_fail` fails the call.
Value invert(Value a);
Value invert_or_fail(Value a);

// Whether PyTorch reads the B of A X = B as vectors: it has one axis, or all of A's but the last.
bool holds_vectors(Value a, Value b);

}  // namespace tensmith::ops
