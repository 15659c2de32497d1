// What the operators of torch.linalg share. They work on batches of matrices in double precision,
// the only one that the routines have, and round their results once.
#pragma once

#include <string_view>

#include "ops/derivatives.h"
#include "ops/scalar.h"

namespace tensmith::ops {

// Refusals, where `action` completes "cannot ...".
void require_matrices(Value x, std::string_view action);
Value as_square(Value x, std::string_view action);  // with one expression for both sizes
// As f64 or c128. Both refuse what is not of 32 or 64 bits a part.
Value precise_matrices(Value x, std::string_view action);
Value precise_squares(Value x, std::string_view action);

Shape batch_sizes_of(Value x);
Shape batch_with(Value x, const Shape& sizes);  // the batch's sizes, and then these
Expr shorter_side(Value x);
Value with_batch(Value x, const Shape& batch);  // broadcasts

Value transposed(Value x);
Value main_diagonal(Value x);
Value is_on_diagonal(Value x);  // a mask of the last two axes
Value identity_like(Value x);
Value hermitian_part(Value x);
Value block_of(Value x, const Expr& row, const Expr& rows, const Expr& column, const Expr& columns);
Value top_left(Value x, const Expr& rows, const Expr& columns);
// Puts x at that row and column of a matrix of zeros with the last two sizes of `like`.
Value block_within(Value like, Value x, const Expr& row = 0, const Expr& column = 0);
// A condition on sizes, as a bool[].
Value size_condition(Graph& graph, const Expr& condition);

// Calls the routine matrix_<name> with a task for each matrix of the first operand. It gives the
// `results` and then LAPACK's info, and fails the call where that reports no breakdown but a lack
// of memory, input that is not finite, or an iteration that did not converge. Nothing has a
// derivative.
Values factorize(std::string_view name, const Values& operands, Exprs integers,
                 std::vector<Type> results, const Expr& cycles_each);
void require_no_breakdown(Value info, const std::string& message);

// The `results`, with the derivative by the `inputs` that is registered under the name. When
// reverse mode transposes a forward rule, that may multiply its tangents by an inverse but not
// solve with them.
Values with_rule(const char* name, const Values& inputs, const Values& results);
// The same for results whose derivative is an error, as in PyTorch.
Values refusing_derivative(const std::string& what, const Values& inputs, const Values& results);

}  // namespace tensmith::ops
