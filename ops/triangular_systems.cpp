#include "ops/triangular_systems.h"

#include "ir/builder.h"
#include "ir/error.h"
#include "ops/complex.h"
#include "ops/matrices.h"
#include "ops/ops.h"
#include "ops/registration.h"

namespace tensmith::ops {
namespace {

// Columns that one task substitutes; a block of the triangle this deep then stays in the L2 cache.
constexpr int64_t kSubstitutedColumns = 96;

Triangle triangle_of(bool upper) { return upper ? Triangle::upper : Triangle::lower; }

Value substitute_forwards(Value l, Value b) {
  const Expr n = l.size(-1);
  const Expr count = product(batch_sizes_of(l));
  const int64_t parts = is_complex(l.dtype()) ? 2 : 1;
  const RoutineCall call = {
      .name = parts == 2 ? "matrix_substitute_complex" : "matrix_substitute",
      .integers = {n, b.size(-1), kSubstitutedColumns},
      .tasks = count * ceil_div(b.size(-1), kSubstitutedColumns),
      .scratch = (n + kSubstitutedColumns + 8) * kSubstitutedColumns * 8 * parts,
      .cycles = count * (floor_div(n * n * (b.size(-1) + 4) * parts * parts, 8) + 200)};
  return prims::composite("substitute", {l, b}, {}, [&](const Values& inner) {
    return prims::routine(call, inner, {inner[1].type()});
  })[0];
}

Tangents substitute_tangent(const Application& at, const Tangents& tangents) {
  const OptionalValue dl = tangents[0] ? OptionalValue(tril(*tangents[0])) : std::nullopt;
  return {substitute_forwards(at.operands[0], residual_tangent(dl, tangents[1], at.results[0]))};
}

Tangents substitute_backward(const Application& at, const Tangents& cotangents,
                             const std::vector<bool>& /*wanted*/) {
  const Value db = solve_triangular(adjoint(at.operands[0]), only(cotangents), Triangle::upper);
  return {tril(-matmul(db, adjoint(at.results[0]))), db};
}
DERIVATIVE("substitute", substitute_tangent, substitute_backward);

Value linalg_solve_triangular(Value a, Value b, bool upper, bool left, bool unit) {
  if (!left) {
    require_matrices(a, kSolveWith);
    require_matrices(b, "solve a system for");
    return transposed(linalg_solve_triangular(transposed(a), transposed(b), !upper, true, unit));
  }
  return to(solve_triangular(precise_squares(a, kSolveWith), right_sides(a, b), triangle_of(upper),
                             unit ? Diagonal::unit : Diagonal::stored),
            a.dtype());
}
ATEN_OP(linalg_solve_triangular,
        "linalg_solve_triangular(Tensor self, Tensor B, *, bool upper, bool left=True, "
        "bool unitriangular=False)");

Values triangular_solve(Value b, Value a, bool upper, bool transpose, bool unit) {
  require_matrices(a, kSolveWith);
  const Value x =
      linalg_solve_triangular(transpose ? transposed(a) : a, b, upper != transpose, true, unit);
  return {x, with_batch(a, batch_sizes_of(x))};
}
ATEN_OP(triangular_solve,
        "triangular_solve(Tensor self, Tensor A, bool upper=True, bool transpose=False, "
        "bool unitriangular=False) -> (Tensor, Tensor)");

}  // namespace

// Reversing the rows and the columns makes an upper triangle a lower one.
Value solve_triangular(Value a, Value b, Triangle triangle, Diagonal diagonal) {
  if (diagonal == Diagonal::unit) a = where(is_on_diagonal(a), 1, a);
  return over_batch(a, b, [&](const Shape& batch, Value b) {
    if (triangle == Triangle::lower) return substitute_forwards(with_batch(a, batch), b);
    return flip(substitute_forwards(with_batch(flip(a, {-2, -1}), batch), flip(b, {-2})), {-2});
  });
}

Value invert_triangular(Value a, Triangle triangle, Diagonal diagonal) {
  return solve_triangular(a, identity_like(a), triangle, diagonal);
}

Value right_sides(Value a, Value b) {
  require_same_dtype(a, b, kSolveWith);
  require_matrices(a, kSolveWith);
  Value precise = precise_matrices(b, "solve a system for");
  agree(a.graph(), a.size(-1), b.size(-2), [&] {
    return concat("cannot solve a system of ", to_string(a.type()), " for ", to_string(b.type()),
                  ": sizes ", to_string(a.size(-1)), " and ", to_string(b.size(-2)), " differ");
  });
  return precise;
}

Value over_batch(Value a, Value b, absl::FunctionRef<Value(const Shape&, Value)> solver) {
  b = restate_axis(b, b.rank() - 2, a.size(-1));
  if (a.rank() == 2 && b.rank() > 2) {
    const Value moved = movedim(b, {-2}, {0});
    return movedim(prims::reshape(solver({}, flatten(moved, 1)), moved.shape()), {0}, {-2});
  }
  const Shape batch = broadcast_shapes(a.graph(), batch_sizes_of(a), batch_sizes_of(b));
  return solver(batch, with_batch(b, batch));
}

Value residual_tangent(const OptionalValue& da, const OptionalValue& db, Value x) {
  return only({plus(db, da ? OptionalValue(-matmul(*da, x)) : std::nullopt)});
}

}  // namespace tensmith::ops
