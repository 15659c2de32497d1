// Eigenvalues and singular values, for matrices that are precise already (see matrices.h).
#pragma once

#include "ops/scalar.h"

namespace tensmith::ops {

struct Eigensystem {
  Value values, vectors;  // the vectors are columns
};
// These read the lower triangle, and give real values in ascending order.
Eigensystem hermitian_eigensystem(Value a);
Value hermitian_eigenvalues(Value a);

// A = U diag(S) V', with S in descending order. U and V have as many columns as S, unless `full`.
struct SingularSystem {
  Value u, s, v;
};
SingularSystem singular_system(Value a, bool full = false);
Value singular_values(Value a);

// A vector, to scale each row or each column of a matrix by an entry.
Value for_each_row(Value vector);
Value for_each_column(Value vector);
// The part of X that is orthogonal to the columns of U, with its own columns divided by S.
Value beyond_span(Value x, Value u, Value s);

}  // namespace tensmith::ops
