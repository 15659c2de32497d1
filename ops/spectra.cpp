// The factorisations by orthogonal transformations: QR, eigenproblems and the SVD.
#include "ops/spectra.h"

#include "ir/builder.h"
#include "ir/error.h"
#include "ops/complex.h"
#include "ops/linear_systems.h"
#include "ops/matrices.h"
#include "ops/ops.h"
#include "ops/registration.h"
#include "ops/triangular_systems.h"

namespace tensmith::ops {
namespace {

Value no_factor(Value like) { return zeros(like.graph(), {0}, like.dtype()); }

// QR

// R above the reflectors, their factors, and that many columns of Q.
Values reflect_to_triangle(Value a, const Expr& q_columns) {
  const Expr m = a.size(-2);
  const Expr k = shorter_side(a);
  return factorize(
      "qr", {a}, {m, a.size(-1), q_columns},
      {a.type(), {a.dtype(), batch_with(a, {k})}, {a.dtype(), batch_with(a, {m, q_columns})}},
      floor_div(m * k * (a.size(-1) + q_columns), 2));
}

// Q and R, where Q has that many columns.
Values orthogonal_triangular(Value a, const Expr& inner) {
  const Values found = reflect_to_triangle(a, inner);
  return with_rule("qr", {a}, {found[2], triu(top_left(found[0], inner, a.size(-1)))});
}

// Q' dQ is skew and dR is upper triangular, which splits Q' dA R^-1 between them.
Tangents qr_tangent(const Application& at, const Tangents& tangents) {
  const Value da = only(tangents);
  const Expr k = shorter_side(da);
  require(da.graph(), is_equal(at.results[0].size(-1), k),
          [] { return "cannot differentiate the complete QR factorization of a tall matrix"; });
  const Value q = top_left(at.results[0], da.size(-2), k);
  const Value r = top_left(at.results[1], k, da.size(-1));
  const Value x =
      matmul(top_left(da, da.size(-2), k), invert_triangular(top_left(r, k, k), Triangle::upper));
  const Value y = matmul(adjoint(q), x);
  const Value half = hermitian_part(y);
  const Value upper = where(is_on_diagonal(y), half, triu(half) * 2);
  const Value dr = triu(matmul(adjoint(q), da) - matmul(y - upper, r));
  return {block_within(at.results[0], x - matmul(q, upper)), block_within(at.results[1], dr)};
}
DERIVATIVE("qr", qr_tangent);

Values linalg_qr(Value x, const std::string& mode) {
  const Value a = precise_matrices(x, "take the QR factors of");
  if (mode == "r") {
    const Value r = triu(top_left(reflect_to_triangle(a, 0)[0], shorter_side(a), a.size(-1)));
    return {no_factor(x), to(refusing_derivative("qr in mode 'r'", {a}, {r})[0], x.dtype())};
  }
  if (mode != "reduced" && mode != "complete") {
    fail("expected the mode 'reduced', 'r' or 'complete' for qr, but got '", mode, "'");
  }
  const Values found = orthogonal_triangular(a, mode == "complete" ? a.size(-2) : shorter_side(a));
  return {to(found[0], x.dtype()), to(found[1], x.dtype())};
}
ATEN_OP(linalg_qr, "linalg_qr(Tensor A, str mode='reduced') -> (Tensor, Tensor)");

Values geqrf(Value x) {
  const Value a = precise_matrices(x, "take the QR factors of");
  Values found = reflect_to_triangle(a, 0);
  found = refusing_derivative("geqrf", {a}, {found[0], found[1]});
  return {to(found[0], x.dtype()), to(found[1], x.dtype())};
}
ATEN_OP(geqrf, "geqrf(Tensor self) -> (Tensor, Tensor)");

// Q C or Q' C, for the product Q of the reflections I - tau v v'. With the v as the columns of V,
// that is I - V T V', where T^-1 has 1 / tau on its diagonal and V' V above it.
Value apply_reflectors(Value reflectors, Value factors, Value c, bool is_adjoint) {
  require_same_dtype(reflectors, factors, "multiply the reflectors of");
  Value v = precise_matrices(reflectors, "multiply the reflectors of");
  const Expr k = factors.size(existing_axis(factors, -1));
  require(v.graph(), is_at_most(k, shorter_side(v)), [&] {
    return concat(to_string(reflectors.type()), " does not hold ", to_string(k), " reflectors");
  });
  Value tau = for_each_row(conform(to(factors, v.dtype()), batch_with(v, {k}), "factors tau"));
  if (is_adjoint) tau = conj(tau);
  v = top_left(v, v.size(-2), k);
  v = where(is_on_diagonal(v), 1, tril(v));
  c = conform(to(c, v.dtype()), batch_with(v, {v.size(-2), c.size(-1)}), "a matrix to reflect");
  const Value weights =
      solve_triangular(tau * matmul(adjoint(v), v), tau * matmul(adjoint(v), c),
                       is_adjoint ? Triangle::lower : Triangle::upper, Diagonal::unit);
  return to(c - matmul(v, weights), reflectors.dtype());
}

Value householder_product(Value x, Value tau) {
  require_matrices(x, "multiply the reflectors of");
  require(x.graph(), is_at_most(x.size(-1), x.size(-2)), [&] {
    return concat("cannot multiply the reflectors of ", to_string(x.type()),
                  ": it has more columns than rows");
  });
  return apply_reflectors(x, tau, identity_like(x), false);
}
ATEN_OP(householder_product, "linalg_householder_product(Tensor input, Tensor tau)",
        "orgqr(Tensor self, Tensor input2)");

Value ormqr(Value x, Value tau, Value c, bool left, bool is_adjoint) {
  require_matrices(c, "reflect");
  require_same_dtype(x, c, "multiply");
  return left ? apply_reflectors(x, tau, c, is_adjoint)
              : adjoint(apply_reflectors(x, tau, adjoint(c), !is_adjoint));
}
ATEN_OP(ormqr,
        "ormqr(Tensor self, Tensor input2, Tensor input3, bool left=True, bool transpose=False)");

// Eigenproblems

// X[i, j] / (values[j] - values[i]), and 0 on the diagonal.
Value over_gaps(Value x, Value values) {
  const Value on_diagonal = is_on_diagonal(x);
  const Value gaps = where(on_diagonal, 1, for_each_column(values) - for_each_row(values));
  return where(on_diagonal, 0, x / gaps);
}

// As a sum, whose transpose is a mask and not a scatter.
Value diagonal_of_tangent(Value x) { return sum(where(is_on_diagonal(x), x, 0), {-2}); }

Values find_eigensystem(const char* routine, Value a, DType values, DType vectors,
                        const Expr& vector_count, int64_t cost) {
  const Expr n = a.size(-1);
  const Values found = factorize(
      routine, {a}, {n, vector_count},
      {{values, batch_with(a, {n})}, {vectors, batch_with(a, {vector_count, vector_count})}},
      n * n * (n + 2 * vector_count + 40) * cost);
  return {found[0], found[1]};
}

// As in PyTorch, the matrix is taken to stay Hermitian, so the gradient is Hermitian too.
Tangents hermitian_tangents(const Eigensystem& at, Value da) {
  const Value x = matmul(matmul(adjoint(at.vectors), hermitian_part(da)), at.vectors);
  return {real(diagonal_of_tangent(x)), matmul(at.vectors, over_gaps(x, at.values))};
}
DERIVATIVE("eigh", [](const Application& at, const Tangents& tangents) {
  return hermitian_tangents({at.results[0], at.results[1]}, only(tangents));
});
DERIVATIVE("eigvalsh", [](const Application& at, const Tangents& tangents) {
  return Tangents{hermitian_tangents(hermitian_eigensystem(at.operands[0]), only(tangents))[0]};
});

Values linalg_eigh(Value x, const std::string& triangle, bool with_vectors) {
  Value a = precise_squares(x, "take the eigenvalues of");
  if (triangle == "U" || triangle == "u") {
    a = adjoint(a);
  } else if (triangle != "L" && triangle != "l") {
    fail("expected UPLO to be 'L' or 'U', but got '", triangle, "'");
  }
  if (!with_vectors) return {to(hermitian_eigenvalues(a), real_type(x.dtype())), no_factor(x)};
  const auto [values, vectors] = hermitian_eigensystem(a);
  return {to(values, real_type(x.dtype())), to(vectors, x.dtype())};
}
ATEN_OP(linalg_eigh,
        "_linalg_eigh(Tensor A, str UPLO='L', bool compute_v=True) -> (Tensor, Tensor)");
ATEN_OP([](Value x, const std::string& triangle) { return linalg_eigh(x, triangle, true); },
        "linalg_eigh(Tensor self, str UPLO='L') -> (Tensor, Tensor)");
ATEN_OP([](Value x, const std::string& triangle) { return linalg_eigh(x, triangle, false)[0]; },
        "linalg_eigvalsh(Tensor self, str UPLO='L')");

Eigensystem general_eigensystem(Value a) {
  const Values found =
      with_rule("eig", {a}, find_eigensystem("eig", a, DType::c128, DType::c128, a.size(-1), 4));
  return {found[0], found[1]};
}

// The vectors keep their length.
Tangents general_tangents(const Eigensystem& at, Value da) {
  const Value v = at.vectors;
  const Value x = matmul(matmul(invert(v), to(da, v.dtype())), v);
  const Value dv = matmul(v, over_gaps(x, at.values));
  return {diagonal_of_tangent(x), dv - v * real(sum(conj(v) * dv, {-2}, true))};
}
DERIVATIVE("eig", [](const Application& at, const Tangents& tangents) {
  return general_tangents({at.results[0], at.results[1]}, only(tangents));
});
DERIVATIVE("eigvals", [](const Application& at, const Tangents& tangents) {
  return Tangents{general_tangents(general_eigensystem(at.operands[0]), only(tangents))[0]};
});

Values linalg_eig(Value x) {
  const auto [values, vectors] = general_eigensystem(precise_squares(x, "take the eigenvalues of"));
  return {to(values, complex_type(x.dtype())), to(vectors, complex_type(x.dtype()))};
}
ATEN_OP(linalg_eig, "linalg_eig(Tensor self) -> (Tensor, Tensor)");

// The iteration takes the same steps without the vectors, so the values come in the same order.
Value linalg_eigvals(Value x) {
  const Value a = precise_squares(x, "take the eigenvalues of");
  const Value values = find_eigensystem("eig", a, DType::c128, DType::c128, 0, 4)[0];
  return to(with_rule("eigvals", {a}, {values})[0], complex_type(x.dtype()));
}
ATEN_OP(linalg_eigvals, "linalg_eigvals(Tensor self)", "_linalg_eigvals(Tensor self)");

// Singular values

Values find_singular_system(Value a, const Expr& u_columns, const Expr& v_columns) {
  const Expr m = a.size(-2);
  const Expr n = a.size(-1);
  const Expr k = shorter_side(a);
  const Values found = factorize("svd", {a}, {m, n, u_columns, v_columns},
                                 {{a.dtype(), batch_with(a, {m, u_columns})},
                                  {DType::f64, batch_with(a, {k})},
                                  {a.dtype(), batch_with(a, {n, v_columns})}},
                                 k * (m * n + m * u_columns + n * v_columns + 60 * k));
  return {found[0], found[1], found[2]};
}

// As in PyTorch, the columns of U and V that no singular value belongs to have no derivative.
Tangents svd_tangent(const Application& at, const Tangents& tangents) {
  const Value da = only(tangents);
  const Value s = at.results[1];
  const Value u = top_left(at.results[0], da.size(-2), s.size(-1));
  const Value v = top_left(at.results[2], da.size(-1), s.size(-1));
  const Value x = matmul(matmul(adjoint(u), da), v);
  Value turn_u = over_gaps(2 * hermitian_part(x * for_each_column(s)), s * s);
  Value turn_v = over_gaps(2 * hermitian_part(x * for_each_row(s)), s * s);
  if (is_complex(x.dtype())) {
    const Value phase = where(is_on_diagonal(x), (x - conj(x)) / (4 * for_each_column(s)), 0);
    turn_u = turn_u + phase;
    turn_v = turn_v - phase;
  }
  const Value du = matmul(u, turn_u) + beyond_span(matmul(da, v), u, s);
  const Value dv = matmul(v, turn_v) + beyond_span(matmul(adjoint(da), u), v, s);
  return {block_within(at.results[0], du), real(diagonal_of_tangent(x)),
          block_within(at.results[2], dv)};
}
DERIVATIVE("svd", svd_tangent);

Tangents singular_values_tangent(const Application& at, const Tangents& tangents) {
  const auto [u, s, v] = singular_system(at.operands[0]);
  return {real(sum(conj(u) * matmul(only(tangents), v), {-2}))};
}
DERIVATIVE("svdvals", singular_values_tangent);

using SvdDriver = std::optional<std::string>;

Values linalg_svd(Value x, bool full, bool with_vectors, const SvdDriver& driver) {
  if (driver) fail("the driver '", *driver, "' of an SVD is for CUDA only");
  const Value a = precise_matrices(x, "take the singular values of");
  const DType real_dtype = real_type(x.dtype());
  if (!with_vectors) return {no_factor(x), to(singular_values(a), real_dtype), no_factor(x)};
  const auto [u, s, v] = singular_system(a, full);
  return {to(u, x.dtype()), to(s, real_dtype), to(adjoint(v), x.dtype())};
}
ATEN_OP(linalg_svd,
        "_linalg_svd(Tensor A, bool full_matrices=False, bool compute_uv=True, *, "
        "str? driver=None) -> (Tensor, Tensor, Tensor)");
ATEN_OP([](Value x, bool full, const SvdDriver& by) { return linalg_svd(x, full, true, by); },
        "linalg_svd(Tensor A, bool full_matrices=True, *, str? driver=None) -> "
        "(Tensor, Tensor, Tensor)");
ATEN_OP([](Value x, bool full) { return linalg_svd(x, full, true, {}); },
        "prims::svd(Tensor A, *, bool full_matrices) -> (Tensor, Tensor, Tensor)");
ATEN_OP([](Value x, const SvdDriver& by) { return linalg_svd(x, false, false, by)[1]; },
        "linalg_svdvals(Tensor A, *, str? driver=None)");

Values legacy_svd(Value x, bool some, bool with_vectors) {
  const Values found = linalg_svd(x, !some, with_vectors, {});
  if (with_vectors) return {found[0], found[1], adjoint(found[2])};
  const auto blank = [&](const Expr& n) {
    return zeros(x.graph(), batch_with(x, {n, n}), x.dtype());
  };
  return {blank(x.size(-2)), found[1], blank(x.size(-1))};
}
ATEN_OP(legacy_svd,
        "svd(Tensor self, bool some=True, bool compute_uv=True) -> (Tensor, Tensor, Tensor)");

}  // namespace

Eigensystem hermitian_eigensystem(Value a) {
  const Values found =
      with_rule("eigh", {a}, find_eigensystem("eigh", a, DType::f64, a.dtype(), a.size(-1), 1));
  return {found[0], found[1]};
}

Value hermitian_eigenvalues(Value a) {
  const Value values = find_eigensystem("eigh", a, DType::f64, a.dtype(), 0, 1)[0];
  return with_rule("eigvalsh", {a}, {values})[0];
}

SingularSystem singular_system(Value a, bool full) {
  const Expr k = shorter_side(a);
  const Values found =
      with_rule("svd", {a}, find_singular_system(a, full ? a.size(-2) : k, full ? a.size(-1) : k));
  return {found[0], found[1], found[2]};
}

Value singular_values(Value a) {
  return with_rule("svdvals", {a}, {find_singular_system(a, 0, 0)[1]})[0];
}

Value for_each_row(Value vector) { return unsqueeze(vector, -1); }
Value for_each_column(Value vector) { return unsqueeze(vector, -2); }

// A square U leaves nothing, even where a singular value is 0.
Value beyond_span(Value x, Value u, Value s) {
  const Value scale = where(size_condition(x.graph(), is_less(u.size(-1), u.size(-2))), 1 / s, 0);
  return (x - matmul(u, matmul(adjoint(u), x))) * for_each_column(scale);
}

}  // namespace tensmith::ops
