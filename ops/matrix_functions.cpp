// What follows from a matrix's spectrum or its powers: ranks, pseudoinverses, least squares, norms,
// condition numbers, roots and exponentials.
#include <cmath>

#include "ir/builder.h"
#include "ir/error.h"
#include "ops/complex.h"
#include "ops/linear_systems.h"
#include "ops/matrices.h"
#include "ops/ops.h"
#include "ops/registration.h"
#include "ops/spectra.h"

namespace tensmith::ops {
namespace {

// Of entries that are not negative; 0 if there are none.
Value largest_or_zero(Value x, int64_t dim, bool keepdim = false) {
  const Value largest = reduce(Prim::amax, x, {dim}, keepdim);
  return where(largest < 0, 0, largest);
}

// Ranks and pseudoinverses

struct Tolerance {
  std::optional<Operand> absolute, relative;
};

// Which of the singular values `s` of `x` are above the tolerance.
Value is_significant(Value x, Value s, const Tolerance& tolerance) {
  const auto as_tensor = [&](const Operand& given) {
    if (given.tensor() != nullptr) require_real(*given.tensor(), "take as a tolerance");
    return unsqueeze(given.to_tensor(x.graph(), DType::f64), -1);
  };
  const Value absolute = as_tensor(tolerance.absolute.value_or(0));
  const Value rounding =
      as_tensor(max(x.size(-2), x.size(-1))) * float_epsilon(real_type(x.dtype()));
  const Value relative =
      tolerance.relative ? as_tensor(*tolerance.relative) : where(absolute > 0, 0, rounding);
  return s > maximum(absolute, relative * largest_or_zero(s, -1, true));
}

Value matrix_rank(Value x, const Tolerance& tolerance, bool hermitian) {
  const Value s = hermitian ? abs(hermitian_eigenvalues(precise_squares(x, "take the rank of")))
                            : singular_values(precise_matrices(x, "take the rank of"));
  return sum(is_significant(x, s, tolerance), {-1});
}

// Golub and Pereyra's, at a constant rank. No product has two of the longer sides.
Value pseudoinverse_change(Value a, Value p, Value da) {
  if (a.size(-2) != a.size(-1) && provably_less_equal(a.size(-2), a.size(-1))) {
    return adjoint(pseudoinverse_change(adjoint(a), adjoint(p), adjoint(da)));
  }
  const Value x = matmul(p, da);
  const Value y = matmul(adjoint(x), p);
  const Value outside = adjoint(da) - matmul(matmul(adjoint(da), a), p);
  return y - matmul(matmul(p, a), y) - matmul(x, p) + matmul(matmul(p, adjoint(p)), outside);
}
DERIVATIVE("pseudoinverse", [](const Application& at, const Tangents& tangents) {
  return Tangents{pseudoinverse_change(at.operands[0], at.results[0], only(tangents))};
});

Value pseudoinverse_from(Value a, const SingularSystem& system, Value kept) {
  const Value inverses = where(broadcast_to(kept, system.s.shape()), 1 / system.s, 0);
  const Value inverse = matmul(system.v * for_each_column(inverses), adjoint(system.u));
  return with_rule("pseudoinverse", {a}, {inverse})[0];
}

Value pinv(Value x, const Tolerance& tolerance, bool hermitian) {
  const Value a = hermitian ? precise_squares(x, "invert") : precise_matrices(x, "invert");
  SingularSystem system;
  if (hermitian) {
    const auto [values, vectors] = hermitian_eigensystem(a);
    system = {vectors, values, vectors};
  } else {
    system = singular_system(a);
  }
  return to(pseudoinverse_from(a, system, is_significant(x, abs(system.s), tolerance)), x.dtype());
}

template <auto function>
Value with_tolerances(Value x, const std::optional<Operand>& absolute,
                      const std::optional<Operand>& relative, bool hermitian) {
  return function(x, {absolute, relative}, hermitian);
}
ATEN_OP(with_tolerances<matrix_rank>,
        "linalg_matrix_rank.atol_rtol_float(Tensor self, *, float? atol=None, float? rtol=None, "
        "bool hermitian=False)",
        "linalg_matrix_rank.atol_rtol_tensor(Tensor input, *, Tensor? atol=None, "
        "Tensor? rtol=None, bool hermitian=False)");
ATEN_OP([](Value x, const Operand& tol, bool lower) { return matrix_rank(x, {tol, 0}, lower); },
        "linalg_matrix_rank(Tensor self, float tol, bool hermitian=False)",
        "linalg_matrix_rank.tol_tensor(Tensor input, Tensor tol, bool hermitian=False)");
ATEN_OP(with_tolerances<pinv>,
        "linalg_pinv.atol_rtol_float(Tensor self, *, float? atol=None, float? rtol=None, "
        "bool hermitian=False)",
        "linalg_pinv.atol_rtol_tensor(Tensor self, *, Tensor? atol=None, Tensor? rtol=None, "
        "bool hermitian=False)");
ATEN_OP([](Value x, const Operand& rcond, bool lower) { return pinv(x, {0, rcond}, lower); },
        "linalg_pinv(Tensor self, float rcond, bool hermitian=False)",
        "linalg_pinv.rcond_tensor(Tensor self, Tensor rcond, bool hermitian=False)");
ATEN_OP([](Value x, double rcond) { return pinv(x, {0, rcond}, false); },
        "pinverse(Tensor self, float rcond=1e-15)");

// Every driver is the SVD here; it decides only which results are empty.
Values lstsq(Value x, Value y, std::optional<double> rcond,
             const std::optional<std::string>& name) {
  const std::string driver = name.value_or("gelsy");
  const bool gives_values = driver == "gelsd" || driver == "gelss";
  if (!gives_values && driver != "gels" && driver != "gelsy") {
    fail("expected the driver 'gels', 'gelsy', 'gelsd' or 'gelss', but got '", driver, "'");
  }
  require_same_dtype(x, y, "solve a system with");
  const Value a = precise_matrices(x, "solve a system with");
  const bool has_vectors = holds_vectors(x, y);
  const Value b = precise_matrices(has_vectors ? unsqueeze(y, -1) : y, "solve a system for");
  if (a.rank() != b.rank()) {
    fail("cannot solve a system of ", to_string(x.type()), " for ", to_string(y.type()));
  }
  const SingularSystem system = singular_system(a);
  Tolerance tolerance;
  if (rcond) tolerance.relative = *rcond < 0 ? float_epsilon(real_type(x.dtype())) : *rcond;
  const Value kept =
      driver == "gels" ? is_significant(a, system.s, {}) : is_significant(x, system.s, tolerance);
  const Value rank = sum(kept, {-1});
  if (driver == "gels") {
    require_all(eq(rank, shorter_side(a)) | eq(rank, 0),
                [] { return "the driver 'gels' needs a matrix of full rank"; });
  }
  const Value solution = matmul(pseudoinverse_from(a, system, kept), b);
  const DType real_dtype = real_type(x.dtype());
  const Value none = zeros(x.graph(), {0}, real_dtype);
  const bool gives_residuals = driver != "gelsy" && !provably_less_equal(a.size(-2), a.size(-1));
  return {to(has_vectors ? squeeze(solution, {-1}) : solution, x.dtype()),
          gives_residuals ? to(sum(abs_squared(matmul(a, solution) - b), {-2}), real_dtype) : none,
          driver == "gels" ? to(none, DType::i64) : rank,
          gives_values ? to(detach(system.s), real_dtype) : none};
}
ATEN_OP(lstsq,
        "linalg_lstsq(Tensor self, Tensor b, float? rcond=None, *, str? driver=None) -> "
        "(Tensor, Tensor, Tensor, Tensor)");

// Norms

// Hands `norm` the matrices in the last two axes.
Value over_matrices(Value x, const Ints& dims, bool keepdim, OptionalDType dtype,
                    absl::FunctionRef<Value(Value)> norm) {
  require_matrices(x, "take a matrix norm of");
  if (dims.size() != 2) fail("a matrix norm needs two axes, but got ", dims.size());
  const Ints axes = wrap_axes(dims, x.rank());
  x = norm_operand(x, dtype);
  const Value result = to(norm(movedim(x, dims, {-2, -1})), real_type(x.dtype()));
  return keepdim ? unsqueeze(unsqueeze(result, axes[0]), axes[1]) : result;
}

Value singular_values_for_norm(Value x) {
  return singular_values(precise_matrices(x, "take the singular values of"));
}

Value matrix_norm(Value x, const Scalar& order, const Ints& dims, bool keepdim,
                  OptionalDType dtype) {
  const double p = std::abs(order.number());
  if (p != 1 && p != 2 && p != infinity) fail("a matrix has no norm of order ", order.number());
  return over_matrices(x, dims, keepdim, dtype, [&](Value a) {
    const Value sizes =
        p == 2 ? singular_values_for_norm(a) : vector_norm(a, 1, {p == 1 ? -2 : -1});
    return order.number() > 0 ? largest_or_zero(sizes, -1) : amin(sizes, {-1});
  });
}
ATEN_OP(matrix_norm,
        "linalg_matrix_norm(Tensor self, Scalar ord, int[] dim=[-2,-1], bool keepdim=False, *, "
        "ScalarType? dtype=None)");

Value named_norm(Value x, const std::string& order, const Ints& dims, bool keepdim,
                 OptionalDType dtype) {
  if (order != "fro" && order != "nuc") fail("a matrix has no norm of order '", order, "'");
  return over_matrices(x, dims, keepdim, dtype, [&](Value a) {
    return order == "fro" ? vector_norm(a, 2, {-2, -1}) : sum(singular_values_for_norm(a), {-1});
  });
}
ATEN_OP(named_norm,
        "linalg_matrix_norm.str_ord(Tensor self, str ord='fro', int[] dim=[-2,-1], "
        "bool keepdim=False, *, ScalarType? dtype=None)");
ATEN_OP([](Value x, const Ints& dims, bool keep) { return named_norm(x, "nuc", dims, keep, {}); },
        "nuclear_norm.dim(Tensor self, int[2] dim, bool keepdim=False)");
ATEN_OP([](Value x, bool keep) { return named_norm(x, "nuc", axis_range(0, x.rank()), keep, {}); },
        "nuclear_norm(Tensor self, bool keepdim=False)");

Value linalg_norm(Value x, const std::optional<Scalar>& order, const std::optional<Ints>& given,
                  bool keepdim, OptionalDType dtype) {
  const Ints dims = given.value_or(axis_range(0, x.rank()));
  if ((given || order) && dims.size() != 1 && dims.size() != 2) {
    fail("cannot take a norm over ", dims.size(), " axes of ", to_string(x.type()),
         ": name one or two");
  }
  return order && dims.size() == 2 ? matrix_norm(x, *order, dims, keepdim, dtype)
                                   : vector_norm(x, order.value_or(2), dims, keepdim, dtype);
}
ATEN_OP(linalg_norm,
        "linalg_norm(Tensor self, Scalar? ord=None, int[1]? dim=None, bool keepdim=False, *, "
        "ScalarType? dtype=None)");

Value linalg_norm_by_name(Value x, const std::string& order, const std::optional<Ints>& dims,
                          bool keepdim, OptionalDType dtype) {
  return named_norm(x, order, dims.value_or(axis_range(0, x.rank())), keepdim, dtype);
}
ATEN_OP(linalg_norm_by_name,
        "linalg_norm.ord_str(Tensor self, str ord, int[1]? dim=None, bool keepdim=False, *, "
        "ScalarType? dtype=None)");

constexpr const char* kTakeCondition = "take the condition number of";

Value condition_by_inverse(Value x, absl::FunctionRef<Value(Value)> norm) {
  const Value a = precise_squares(x, kTakeCondition);
  const Value product = norm(a) * norm(invert(a));
  return to(where(isnan(product), infinity, product), real_type(x.dtype()));
}

Value condition_number(Value x, const std::optional<Scalar>& given) {
  const Scalar order = given.value_or(2);
  if (std::abs(order.number()) != 2) {
    if (x.rank() >= 2 && shorter_side(x) == 0) {
      return zeros(x.graph(), batch_sizes_of(x), real_type(x.dtype()));
    }
    return condition_by_inverse(
        x, [&](Value a) { return matrix_norm(a, order, {-2, -1}, false, {}); });
  }
  Value s = singular_values(precise_matrices(x, kTakeCondition));
  if (order.number() < 0) s = flip(s, {-1});
  // The padding makes it 0 for an empty matrix.
  const Value first = select(pad(s, {0, 1}), -1, 0);
  const Value last = select(pad(s, {1, 0}, "constant", 1), -1, -1);
  return to(first / last, real_type(x.dtype()));
}
ATEN_OP(condition_number, "linalg_cond(Tensor self, Scalar? p=None)");

Value named_condition_number(Value x, const std::string& order) {
  if (order != "nuc") {
    return condition_by_inverse(x,
                                [&](Value a) { return named_norm(a, order, {-2, -1}, false, {}); });
  }
  const Value s = singular_values(precise_squares(x, kTakeCondition));
  return to(sum(s, {-1}) * sum(1 / s, {-1}), real_type(x.dtype()));
}
ATEN_OP(named_condition_number, "linalg_cond.p_str(Tensor self, str p)");

// Roots. Their rules divide by sums of values, so they hold where values repeat.

Value over_sums(Value x, Value values) {
  return x / (for_each_row(values) + for_each_column(values));
}

Value from_basis(Value u, Value x, Value v) { return matmul(matmul(u, x), adjoint(v)); }

Value hermitian_from(Value vectors, Value values) {
  return hermitian_part(matmul(vectors * for_each_column(values), adjoint(vectors)));
}

Tangents square_root_tangent(const Application& at, const Tangents& tangents) {
  const auto [values, v] = hermitian_eigensystem(at.operands[0]);
  const Value x = from_basis(adjoint(v), hermitian_part(only(tangents)), adjoint(v));
  return {from_basis(v, over_sums(x, sqrt(maximum(values, 0))), v)};
}
DERIVATIVE("hermitian_square_root", square_root_tangent);

Value matrix_sqrth(Value x) {
  const Value a = precise_squares(x, "take the square root of");
  const auto [values, vectors] = hermitian_eigensystem(a);
  const Value root = hermitian_from(vectors, sqrt(maximum(values, 0)));
  return to(with_rule("hermitian_square_root", {a}, {root})[0], x.dtype());
}
ATEN_OP(matrix_sqrth, "linalg_matrix_sqrth(Tensor self)");

Tangents polar_factors_tangent(const Application& at, const Tangents& tangents) {
  const auto [u, s, v] = singular_system(at.operands[0]);
  const Value moved = matmul(only(tangents), v);
  const Value x = matmul(adjoint(u), moved);
  return {matmul(matmul(u, over_sums(x - adjoint(x), s)) + beyond_span(moved, u, s), adjoint(v)),
          from_basis(v, over_sums(2 * hermitian_part(x * for_each_row(s)), s), v)};
}
DERIVATIVE("polar_factors", polar_factors_tangent);

Values polar_factors(Value x) {
  const Value a = precise_matrices(x, "take the polar factors of");
  require(a.graph(), is_at_most(a.size(-1), a.size(-2)), [&] {
    return concat("cannot take the polar factors of ", to_string(x.type()),
                  ": it has more columns than rows");
  });
  const auto [u, s, v] = singular_system(a);
  const Values found =
      with_rule("polar_factors", {a}, {matmul(u, adjoint(v)), hermitian_from(v, s)});
  return {to(found[0], x.dtype()), to(found[1], x.dtype())};
}
ATEN_OP(polar_factors, "linalg_polar(Tensor A) -> (Tensor, Tensor)");

// Powers

Value matrix_power(Value x, int64_t exponent) {
  Value power = as_square(x, "take a power of");
  if (exponent == 0) return identity_like(power);
  if (exponent < 0) power = invert_or_fail(precise_matrices(power, "invert"));
  OptionalValue result;
  const auto bits = static_cast<uint64_t>(exponent);
  for (uint64_t rest = exponent < 0 ? -bits : bits; rest != 0; rest /= 2) {
    if (rest % 2 != 0) result = result ? matmul(*result, power) : power;
    if (rest > 1) power = matmul(power, power);
  }
  return to(*result, x.dtype());
}
ATEN_OP(matrix_power, "linalg_matrix_power(Tensor self, int n)",
        "matrix_power(Tensor self, int n)");

// For a norm of at most 1, to the type's precision. Horner's rule runs over groups of four terms.
Value exponential_series(Value a) {
  Values powers = {identity_like(a), a};
  for (int i = 2; i <= 4; ++i) powers.push_back(matmul(powers[i / 2], powers[i - i / 2]));
  OptionalValue total;
  for (int group = real_type(a.dtype()) == DType::f64 ? 4 : 2; group >= 0; --group) {
    if (total) total = matmul(*total, powers[4]);
    for (int i = 3; i >= 0; --i)
      total = plus(total, powers[i] * (1 / std::tgamma(4 * group + i + 1)));
  }
  return *total;
}

// Each matrix is halved until its norm is at most 1, and its exponential squared as often.
Value scale_and_square(Value a) {
  const Value norm = unsqueeze(largest_or_zero(sum(to(abs(a), DType::f64), {-2}), -1, true), -1);
  const Value halvings = where(isfinite(norm), ceil(log(maximum(norm, 1)) / std::log(2.0)), 0);
  const Value scale = where(isfinite(norm), pow(0.5, halvings), not_a_number);
  const Value most = reduce(Prim::amax, halvings, {}, false);
  const Value start = exponential_series(a * to(scale, real_type(a.dtype())));
  return prims::while_loop(
      {zeros(a.graph(), {}, DType::f64), start},
      [&](const Values& state) { return state[0] < most; },
      [&](const Values& state) {
        return Values{state[0] + 1,
                      where(state[0] < halvings, matmul(state[1], state[1]), state[1])};
      })[1];
}

Value exponential_of(Value a) {
  return prims::composite("matrix_exp", {a}, {}, [](const Values& inner) {
    return Values{scale_and_square(inner[0])};
  })[0];
}

// The top right of exp([[A, D], [0, A]]) is the derivative along D. It is linear in D, which is
// scaled so as to add no squarings.
Value exponential_change(Value a, Value direction) {
  const Value size = detach(sum(abs(direction), {-2, -1}, true));
  const Value scale = where(size > 0, size, 1);
  const Value both = cat({cat({a, direction / scale}, -1), cat({full_like(a, 0), a}, -1)}, -2);
  const Expr n = a.size(-1);
  return block_of(exponential_of(both), 0, n, n, n) * scale;
}
DERIVATIVE(
    "matrix_exp",
    [](const Application& at, const Tangents& tangents) {
      return Tangents{exponential_change(at.operands[0], only(tangents))};
    },
    [](const Application& at, const Tangents& cotangents, const std::vector<bool>& /*wanted*/) {
      return Tangents{exponential_change(adjoint(at.operands[0]), only(cotangents))};
    });

Value matrix_exp(Value x) {
  require_inexact(x, "take the exponential of");
  const Value a = widen(as_square(x, "take the exponential of"));
  return to(a.size(-1) == 1 ? exp(a) : exponential_of(a), x.dtype());
}
ATEN_OP(matrix_exp, "linalg_matrix_exp(Tensor self)", "matrix_exp(Tensor self)");

// 1, x, x^2 and so on along a new last axis.
Value vandermonde(Value x, const Expr& count) {
  require_sizes(x.graph(), {count});
  const Value repeated = broadcast_to(unsqueeze(x, -1), join(x.shape(), {count}));
  return cumprod(where(eq(prims::iota(x.graph(), count), 0), true, repeated), -1);
}

Value linalg_vander(Value x, const std::optional<Expr>& given) {
  x = with_rank(x, 1);
  const Expr count = given.value_or(x.size(-1));
  require(x.graph(), is_less(1, count), [] { return "vander needs N to be greater than 1"; });
  return vandermonde(x, count);
}
ATEN_OP(linalg_vander, "linalg_vander(Tensor x, *, SymInt? N=None)");

Value legacy_vander(Value x, const std::optional<Expr>& count, bool increasing) {
  if (x.rank() != 1) fail("vander needs a vector, but got ", to_string(x.type()));
  const Value powers = vandermonde(x, count.value_or(x.size(0)));
  return increasing ? powers : flip(powers, {1});
}
ATEN_OP(legacy_vander, "vander(Tensor x, int? N=None, bool increasing=False)");

}  // namespace
}  // namespace tensmith::ops
