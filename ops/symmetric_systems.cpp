// The factorisations of symmetric and Hermitian matrices, and the solutions that follow from them.

#include "ir/error.h"
#include "ops/complex.h"
#include "ops/matrices.h"
#include "ops/ops.h"
#include "ops/registration.h"
#include "ops/triangular_systems.h"

namespace tensmith::ops {
namespace {

// Cholesky

// As in PyTorch, the matrix is taken to stay Hermitian, so both triangles share the gradient.
Tangents cholesky_tangent(const Application& at, const Tangents& tangents) {
  const Value l = at.results[0];
  const Value inverse = invert_triangular(l, Triangle::lower);
  const Value x = matmul(matmul(inverse, only(tangents)), adjoint(inverse));
  return {matmul(l, where(is_on_diagonal(x), x * 0.5, tril(hermitian_part(x))))};
}
DERIVATIVE("cholesky", cholesky_tangent);

Values cholesky_ex(Value x, bool upper, bool check_errors) {
  const Value a = precise_squares(x, "take the Cholesky factor of");
  const Expr n = a.size(-1);
  const Values found =
      factorize("cholesky", {upper ? adjoint(a) : a}, {n}, {a.type()}, floor_div(n * n * n, 16));
  if (check_errors) {
    require_no_breakdown(found[1],
                         "cannot take the Cholesky factor: the input is not positive-definite");
  }
  const Value l = with_rule("cholesky", {a}, {tril(found[0])})[0];
  return {to(upper ? adjoint(l) : l, x.dtype()), found[1]};
}
ATEN_OP(cholesky_ex,
        "linalg_cholesky_ex(Tensor self, *, bool upper=False, bool check_errors=False) -> "
        "(Tensor, Tensor)");
ATEN_OP([](Value x, bool upper) { return cholesky_ex(x, upper, true)[0]; },
        "linalg_cholesky(Tensor self, *, bool upper=False)");

Value cholesky_solve(Value b, Value factor, bool upper) {
  Value l = precise_squares(factor, kSolveWith);
  if (upper) l = adjoint(l);
  const Value y = solve_triangular(l, right_sides(factor, b), Triangle::lower);
  return to(solve_triangular(adjoint(l), y, Triangle::upper), b.dtype());
}
ATEN_OP(cholesky_solve, "cholesky_solve(Tensor self, Tensor input2, bool upper=False)",
        "_cholesky_solve_helper(Tensor self, Tensor A, bool upper)");

// PyTorch's rule reads the whole of the factor, though the value reads one triangle.
Tangents cholesky_inverse_tangent(const Application& at, const Tangents& tangents) {
  const Value x = at.results[0];
  const Value half = matmul(only(tangents), adjoint(at.operands[0]));
  return {-matmul(matmul(x, half + adjoint(half)), x)};
}
DERIVATIVE("cholesky_inverse", cholesky_inverse_tangent);

Value cholesky_inverse(Value factor, bool upper) {
  Value l = precise_squares(factor, "invert");
  if (upper) l = adjoint(l);
  require_all(ne(main_diagonal(l), 0), [] { return kSingular; });
  const Value inverse = invert_triangular(l, Triangle::lower);
  return to(with_rule("cholesky_inverse", {l}, {matmul(adjoint(inverse), inverse)})[0],
            factor.dtype());
}
ATEN_OP(cholesky_inverse, "cholesky_inverse(Tensor self, bool upper=False)");

// LDL

Values ldl_factor_ex(Value x, bool hermitian, bool check_errors) {
  const Value a = precise_squares(x, "take the LDL factors of");
  const Expr n = a.size(-1);
  const Values found = factorize("ldl", {a}, {n, hermitian ? 1 : 0},
                                 {a.type(), {DType::i32, batch_with(a, {n})}}, n * n * n);
  if (check_errors) require_no_breakdown(found[2], kSingular);
  const Value ld = refusing_derivative("ldl_factor", {a}, {tril(found[0])})[0];
  return {to(ld, x.dtype()), found[1], found[2]};
}
ATEN_OP(ldl_factor_ex,
        "linalg_ldl_factor_ex(Tensor self, *, bool hermitian=False, bool check_errors=False) -> "
        "(Tensor, Tensor, Tensor)");

Values ldl_factor(Value x, bool hermitian) {
  const Values found = ldl_factor_ex(x, hermitian, true);
  return {found[0], found[1]};
}
ATEN_OP(ldl_factor, "linalg_ldl_factor(Tensor self, *, bool hermitian=False) -> (Tensor, Tensor)");

Value ldl_solve(Value factors, Value pivots, Value b, bool hermitian) {
  const Value ld = precise_squares(factors, kSolveWith);
  const Expr n = ld.size(-1);
  if (!is_integer(pivots.dtype())) fail("expected integer pivots, not ", to_string(pivots.type()));
  pivots = conform(to(pivots, DType::i32), batch_with(ld, {n}), "pivots");
  const Value x = over_batch(ld, right_sides(factors, b), [&](const Shape& batch, Value b) {
    const Values found =
        factorize("ldl_solve", {with_batch(ld, batch), broadcast_to(pivots, join(batch, {n})), b},
                  {n, b.size(-1), hermitian ? 1 : 0}, {b.type()}, n * n * b.size(-1));
    require_no_breakdown(found[1], "the pivots are not those of an LDL factorization");
    return refusing_derivative("ldl_solve", {ld, b}, {found[0]})[0];
  });
  return to(x, b.dtype());
}
ATEN_OP(ldl_solve, "linalg_ldl_solve(Tensor LD, Tensor pivots, Tensor B, *, bool hermitian=False)");

}  // namespace
}  // namespace tensmith::ops
