// The LU factorisation, and the solutions and inverses that follow from it.
#include "ops/linear_systems.h"

#include <algorithm>

#include "ir/builder.h"
#include "ir/error.h"
#include "ops/complex.h"
#include "ops/matrices.h"
#include "ops/ops.h"
#include "ops/registration.h"
#include "ops/triangular_systems.h"

namespace tensmith::ops {
namespace {

// LU

// Where each row of L U is in A, and where each row of A is in L U.
struct RowOrder {
  Value of_factors, of_matrix;
};

RowOrder row_order(Value pivots, const Expr& rows) {
  const Shape batch = sizes_between(pivots, 0, pivots.rank() - 1);
  const Type type = {DType::i64, join(batch, {rows})};
  const Values orders = prims::routine({.name = "matrix_row_order",
                                        .integers = {pivots.size(-1), rows},
                                        .tasks = product(batch),
                                        .cycles = type.element_count() * 8},
                                       {pivots}, {type, type});
  return {orders[0], orders[1]};
}

Value rows_in_order(Value x, Value order) {
  Values indices;
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    indices.push_back(axis == x.rank() - 2 ? broadcast_to(unsqueeze(order, -1), x.shape())
                                           : prims::positions(x.graph(), x.shape(), axis));
  }
  return prims::gather(x, indices);
}

Value given_pivots(Value lu, Value pivots) {
  if (pivots.dtype() != DType::i32) {
    fail("expected pivots of type i32, but got ", to_string(pivots.type()));
  }
  pivots = conform(pivots, batch_with(lu, {shorter_side(lu)}), "pivots");
  require_all((pivots >= 1) & (pivots <= lu.size(-2)),
              [] { return "pivots must be between 1 and the number of rows"; });
  return pivots;
}

// First for the leading square; a tall matrix has more of L below it, and a wide one more of U.
Tangents lu_tangent(const Application& at, const Tangents& tangents) {
  const Value lu = at.results[0];
  const Expr k = shorter_side(lu);
  const Expr rows = lu.size(-2) - k;
  const Expr columns = lu.size(-1) - k;
  const Value da = rows_in_order(only(tangents), row_order(at.results[1], lu.size(-2)).of_factors);
  const Value square = top_left(lu, k, k);
  const Value l_inverse = invert_triangular(square, Triangle::lower, Diagonal::unit);
  const Value u_inverse = invert_triangular(square, Triangle::upper);
  const Value x = matmul(matmul(l_inverse, top_left(da, k, k)), u_inverse);
  const Value dl = matmul(where(is_on_diagonal(square), 1, tril(square)), tril(x, -1));
  const Value du = matmul(triu(x), triu(square));
  Value sum = block_within(lu, dl + du);
  if (rows != 0) {
    const Value rest = block_of(da, k, rows, 0, k) - matmul(block_of(lu, k, rows, 0, k), du);
    sum = sum + block_within(lu, matmul(rest, u_inverse), k, 0);
  }
  if (columns != 0) {
    const Value rest = block_of(da, 0, k, k, columns) - matmul(dl, block_of(lu, 0, k, k, columns));
    sum = sum + block_within(lu, matmul(l_inverse, rest), 0, k);
  }
  return {sum, std::nullopt};
}
DERIVATIVE("lu", lu_tangent);

Values lu_factor_ex(Value x, bool pivot, bool check_errors) {
  if (!pivot) fail("LU without pivoting is not implemented on the CPU");
  const Value a = precise_matrices(x, "take the LU factors of");
  const auto [lu, pivots, info] = eliminate(a);
  if (check_errors) require_no_breakdown(info, kSingular);
  return {to(with_rule("lu", {a}, {lu, pivots})[0], x.dtype()), pivots, info};
}
ATEN_OP(lu_factor_ex,
        "linalg_lu_factor_ex(Tensor A, *, bool pivot=True, bool check_errors=False) -> "
        "(Tensor, Tensor, Tensor)");
ATEN_OP([](Value x, bool pivot, bool /*check_errors*/) { return lu_factor_ex(x, pivot, false); },
        "_lu_with_info(Tensor self, bool pivot=True, bool check_errors=True) -> "
        "(Tensor, Tensor, Tensor)");

Values lu_factor(Value x, bool pivot) {
  const Values found = lu_factor_ex(x, pivot, true);
  return {found[0], found[1]};
}
ATEN_OP(lu_factor, "linalg_lu_factor(Tensor A, *, bool pivot=True) -> (Tensor, Tensor)");

Value permutation_matrix(Value lu, Value pivots) {
  const Value order = unsqueeze(row_order(pivots, lu.size(-2)).of_matrix, -1);
  return to(eq(order, prims::iota(lu.graph(), lu.size(-2))), lu.dtype());
}

Value lower_factor(Value lu) {
  const Value l = top_left(lu, lu.size(-2), shorter_side(lu));
  return where(is_on_diagonal(l), 1, tril(l));
}

Value upper_factor(Value lu) { return triu(top_left(lu, shorter_side(lu), lu.size(-1))); }

Values lu_unpack(Value lu, Value pivots, bool with_data, bool with_pivots) {
  require_matrices(lu, "unpack");
  const Value none = zeros(lu.graph(), {0}, lu.dtype());
  return {with_pivots ? permutation_matrix(lu, given_pivots(lu, pivots)) : none,
          with_data ? lower_factor(lu) : none, with_data ? upper_factor(lu) : none};
}
ATEN_OP(lu_unpack,
        "lu_unpack(Tensor LU_data, Tensor LU_pivots, bool unpack_data=True, "
        "bool unpack_pivots=True) -> (Tensor, Tensor, Tensor)");

Values linalg_lu(Value x, bool pivot) {
  const Values found = lu_factor_ex(x, pivot, false);
  return {permutation_matrix(found[0], found[1]), lower_factor(found[0]), upper_factor(found[0])};
}
ATEN_OP(linalg_lu, "linalg_lu(Tensor A, *, bool pivot=True) -> (Tensor, Tensor, Tensor)");

// X in A X = B, or in A' X = B. B has the whole batch.
Value substitute_lu(Value lu, Value pivots, Value b, bool is_adjoint) {
  const RowOrder order = row_order(pivots, lu.size(-1));
  if (is_adjoint) {
    b = solve_triangular(adjoint(lu), b, Triangle::lower);
    b = solve_triangular(adjoint(lu), b, Triangle::upper, Diagonal::unit);
    return rows_in_order(b, order.of_matrix);
  }
  b = solve_triangular(lu, rows_in_order(b, order.of_factors), Triangle::lower, Diagonal::unit);
  return solve_triangular(lu, b, Triangle::upper);
}

Value lu_solve(Value factors, Value pivots, Value b, bool left, bool is_adjoint) {
  require_matrices(b, "solve a system for");
  if (!left) return adjoint(lu_solve(factors, pivots, adjoint(b), true, !is_adjoint));
  const Value lu = precise_squares(factors, kSolveWith);
  pivots = given_pivots(lu, pivots);
  const Value x = over_batch(lu, right_sides(factors, b), [&](const Shape& /*batch*/, Value b) {
    return substitute_lu(lu, pivots, b, is_adjoint);
  });
  return to(x, b.dtype());
}
ATEN_OP(lu_solve,
        "linalg_lu_solve(Tensor LU, Tensor pivots, Tensor B, *, bool left=True, "
        "bool adjoint=False)");
ATEN_OP([](Value b, Value lu, Value pivots) { return lu_solve(lu, pivots, b, true, false); },
        "lu_solve(Tensor self, Tensor LU_data, Tensor LU_pivots)");

// General systems. The operands are A, B, and the factors of A, which the derivatives use again.

Value solve_by_factors(const Values& operands, bool is_adjoint) {
  return prims::composite("solve", operands, {{"adjoint", Expr(is_adjoint ? 1 : 0)}},
                          [&](const Values& inner) {
                            return Values{substitute_lu(inner[2], inner[3], inner[1], is_adjoint)};
                          })[0];
}

Value solve_again(const Application& at, Value b, bool is_adjoint) {
  return solve_by_factors({at.operands[0], b, at.operands[2], at.operands[3]}, is_adjoint);
}

Tangents solve_tangent(const Application& at, const Tangents& tangents) {
  const bool is_adjoint = at.attributes.integer("adjoint") != 0;
  const OptionalValue da = tangents[0] && is_adjoint ? adjoint(*tangents[0]) : tangents[0];
  return {solve_again(at, residual_tangent(da, tangents[1], at.results[0]), is_adjoint)};
}

Tangents solve_backward(const Application& at, const Tangents& cotangents,
                        const std::vector<bool>& /*wanted*/) {
  const bool is_adjoint = at.attributes.integer("adjoint") != 0;
  const Value db = solve_again(at, only(cotangents), !is_adjoint);
  const Value da = -matmul(db, adjoint(at.results[0]));
  return {is_adjoint ? adjoint(da) : da, db, std::nullopt, std::nullopt};
}
DERIVATIVE("solve", solve_tangent, solve_backward);

Value solve_system(Value a, const LuFactors& factors, Value b, bool is_adjoint = false) {
  return over_batch(a, b, [&](const Shape& batch, Value b) {
    return solve_by_factors({with_batch(a, batch), b, with_batch(factors.lu, batch),
                             broadcast_to(factors.pivots, join(batch, {a.size(-1)}))},
                            is_adjoint);
  });
}

Values solve_with_factors(Value matrices, Value b, bool left, bool check_errors) {
  const Value a = precise_squares(matrices, kSolveWith);
  const bool has_vectors = holds_vectors(matrices, b);
  if (has_vectors && !left) fail("cannot solve X A = B for vectors B; give B another axis");
  if (has_vectors) b = unsqueeze(b, -1);
  require_matrices(b, "solve a system for");
  const LuFactors factors = eliminate(a);
  if (check_errors) require_no_breakdown(factors.info, kSingular);
  Value x = solve_system(a, factors, right_sides(matrices, left ? b : adjoint(b)), !left);
  if (!left) x = adjoint(x);
  return {to(has_vectors ? squeeze(x, {-1}) : x, b.dtype()), to(factors.lu, b.dtype()),
          factors.pivots, factors.info};
}
ATEN_OP(solve_with_factors,
        "_linalg_solve_ex(Tensor A, Tensor B, *, bool left=True, bool check_errors=False) -> "
        "(Tensor, Tensor, Tensor, Tensor)");
ATEN_OP([](Value a, Value b, bool left) { return solve_with_factors(a, b, left, true)[0]; },
        "linalg_solve(Tensor A, Tensor B, *, bool left=True)");

Values solve_ex(Value a, Value b, bool left, bool check_errors) {
  const Values found = solve_with_factors(a, b, left, check_errors);
  return {found[0], found[3]};
}
ATEN_OP(solve_ex,
        "linalg_solve_ex(Tensor A, Tensor B, *, bool left=True, bool check_errors=False) -> "
        "(Tensor, Tensor)");

Values inv_ex(Value x, bool check_errors) {
  const Value a = precise_squares(x, "invert");
  const LuFactors factors = eliminate(a);
  if (check_errors) require_no_breakdown(factors.info, kSingular);
  return {to(solve_system(a, factors, identity_like(a)), x.dtype()), factors.info};
}
ATEN_OP(inv_ex, "linalg_inv_ex(Tensor A, *, bool check_errors=False) -> (Tensor, Tensor)");
ATEN_OP(invert_or_fail, "linalg_inv(Tensor A)", "inverse(Tensor self)");

Values check_linalg_errors(Value info, const std::string& name, bool /*is_matrix*/) {
  require_no_breakdown(info, name + ": the factorization could not be completed");
  return {};
}
ATEN_OP(check_linalg_errors,
        "_linalg_check_errors(Tensor info, str api_name, *, bool is_matrix) -> ()");

// The matrix whose rows are the first `count` axes.
Value tensor_as_matrix(Value x, int64_t count) {
  return prims::reshape(
      x, {product(sizes_between(x, 0, count)), product(sizes_between(x, count, x.rank()))});
}

Value tensorinv(Value x, int64_t count) {
  if (count <= 0 || count > x.rank()) {
    fail("cannot invert ", to_string(x.type()), " with its first ", count, " axes as rows");
  }
  const Value matrix = tensor_as_matrix(x, count);
  return prims::reshape(restate(invert_or_fail(matrix), {matrix.size(1), matrix.size(0)}),
                        join(sizes_between(x, count, x.rank()), sizes_between(x, 0, count)));
}
ATEN_OP(tensorinv, "linalg_tensorinv(Tensor self, int ind=2)");

Value tensorsolve(Value a, Value b, const Ints& dims) {
  if (b.rank() > a.rank()) {
    fail("cannot solve a system of ", to_string(a.type()), " for ", to_string(b.type()));
  }
  a = movedim(a, dims, axis_range(-std::ssize(dims), 0));
  const Value matrix = tensor_as_matrix(a, b.rank());
  const Value x = solve_with_factors(matrix, flatten(b), true, true)[0];
  return prims::reshape(restate(x, {matrix.size(1)}), sizes_between(a, b.rank(), a.rank()));
}
ATEN_OP(tensorsolve, "linalg_tensorsolve(Tensor self, Tensor other, int[]? dims=None)");

}  // namespace

LuFactors eliminate(Value a) {
  const Expr k = shorter_side(a);
  const Values found =
      factorize("lu", {a}, {a.size(-2), a.size(-1)}, {a.type(), {DType::i32, batch_with(a, {k})}},
                floor_div(a.size(-2) * a.size(-1) * k, 8));
  return {found[0], found[1], found[2]};
}

Value invert(Value a) { return inv_ex(a, false)[0]; }
Value invert_or_fail(Value a) { return inv_ex(a, true)[0]; }

bool holds_vectors(Value a, Value b) {
  if (b.rank() == 1) return true;
  if (b.rank() != a.rank() - 1) return false;
  const Shape vectors = sizes_between(a, 0, b.rank());
  if (b.shape() == vectors) return true;
  Expr same = 1;
  for (int64_t axis = 0; axis < b.rank(); ++axis) {
    same = min(same, is_equal(b.size(axis), vectors[axis]));
  }
  require(a.graph(), 1 - same, [&] {
    return concat("at these sizes ", to_string(b.type()), " is a batch of vectors for ",
                  to_string(a.type()), ", but it was compiled as matrices; give it another axis");
  });
  return false;
}

}  // namespace tensmith::ops
