// Triangular systems, to which the other solvers reduce theirs, for matrices that are precise
// already (see matrices.h). Batches broadcast.
#pragma once

#include "ops/scalar.h"

namespace tensmith::ops {

enum class Triangle : uint8_t { lower, upper };
enum class Diagonal : uint8_t { stored, unit };

// X in A X = B, for that triangle of A.
Value solve_triangular(Value a, Value b, Triangle triangle, Diagonal diagonal = Diagonal::stored);
Value invert_triangular(Value a, Triangle triangle, Diagonal diagonal = Diagonal::stored);

// What all solvers of A X = B share.

inline constexpr const char* kSolveWith = "solve a system with";
inline constexpr const char* kSingular =
    "the matrix is singular: a diagonal element of its factor is 0";

// B, precise, with as many rows as A has.
Value right_sides(Value a, Value b);
// Hands `solver` the common batch and B with that batch. With one matrix, the batch of B is
// columns.
Value over_batch(Value a, Value b, absl::FunctionRef<Value(const Shape&, Value)> solver);
// The tangent of B - A X, at a fixed X.
Value residual_tangent(const OptionalValue& da, const OptionalValue& db, Value x);

}  // namespace tensmith::ops
