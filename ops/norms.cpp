#include "ops/norms.h"

#include <algorithm>
#include <cmath>

#include "ir/builder.h"
#include "ir/error.h"
#include "ops/complex.h"
#include "ops/matrices.h"
#include "ops/ops.h"
#include "ops/registration.h"

namespace tensmith::ops {
namespace {

// With more points than this, PyTorch takes Euclidean distances from a matrix product.
constexpr int64_t kPointsForProduct = 25;

// The sum of |x|^p.
Value sum_of_powers(Value x, double p, const Ints& dims, bool keepdim) {
  if (p == 1) return sum(abs(x), dims, keepdim);
  if (p == 2) return sum(abs_squared(x), dims, keepdim);
  return sum(p < 2 ? power_flat_at_zero(abs(x), p) : pow(abs(x), p), dims, keepdim);
}

Value powsum(Value x, const Scalar& order, const Ints& dims, bool keepdim, OptionalDType dtype) {
  x = norm_operand(x, dtype);
  return to(sum(pow(abs(widen(x)), order), dims, keepdim), real_type(x.dtype()));
}
ATEN_OP(powsum,
        "linalg__powsum(Tensor self, Scalar ord=2, int[1]? dim=None, bool keepdim=False, *, "
        "ScalarType? dtype=None)");

using NormOrder = std::optional<Scalar>;
ATEN_OP([](Value x, const Scalar& p) { return vector_norm(x, p); },
        "norm.Scalar(Tensor self, Scalar p=2)");
ATEN_OP([](Value x, const NormOrder& p,
           DType dtype) { return vector_norm(x, p.value_or(2), {}, false, dtype); },
        "norm.ScalarOpt_dtype(Tensor self, Scalar? p, *, ScalarType dtype)");
ATEN_OP([](Value x, const NormOrder& p, const Ints& dims,
           bool keepdim) { return vector_norm(x, p.value_or(2), dims, keepdim); },
        "norm.ScalarOpt_dim(Tensor self, Scalar? p, int[1] dim, bool keepdim=False)");
ATEN_OP([](Value x, const NormOrder& p, const Ints& dims, bool keepdim,
           DType dtype) { return vector_norm(x, p.value_or(2), dims, keepdim, dtype); },
        "norm.ScalarOpt_dim_dtype(Tensor self, Scalar? p, int[1] dim, bool keepdim, *, "
        "ScalarType dtype)");

Value frobenius_norm(Value x, const Ints& dims, bool keepdim) {
  if (dims.size() > 2) fail("the Frobenius norm takes at most two axes, but got ", dims.size());
  return vector_norm(x, 2, dims, keepdim);
}
ATEN_OP(frobenius_norm, "frobenius_norm.dim(Tensor self, int[1] dim, bool keepdim=False)");

Value renorm(Value x, const Scalar& order, int64_t dim, const Scalar& limit) {
  if (order.number() <= 0) fail("cannot renormalize by a norm of order ", order.number());
  if (limit.number() < 0) fail("cannot renormalize to a norm of ", limit.number());
  require_matrices(x, "renormalize");
  require_inexact(x, "renormalize");
  Ints others = axis_range(0, x.rank());
  std::erase(others, wrap_axis(dim, x.rank()));
  const Value norms = vector_norm(widen(x), order, others, true);
  return to(widen(x) * where(norms > limit, limit / (norms + 1e-7), 1), x.dtype());
}
ATEN_OP(renorm, "renorm(Tensor self, Scalar p, int dim, Scalar maxnorm)");

ATEN_OP([](Value a, Value b, const Scalar& p) { return vector_norm(a - b, p); },
        "dist(Tensor self, Tensor other, Scalar p=2)");

// As in PyTorch, a norm that is raised to `eps` keeps its derivative.
Value cosine_similarity(Value a, Value b, int64_t dim, double eps) {
  if (!is_float(result_type({a, b}))) {
    fail("cannot take the cosine of ", to_string(a.type()), " and ", to_string(b.type()),
         ": convert them to floats");
  }
  if (eps < 0) fail("expected an eps that is not negative, but got ", eps);
  return promoted(Promotion::common, {a, b}, [&](const Values& operands) {
    Values units = broadcast_tensors(operands);
    for (Value& x : units) {
      const Value norm = vector_norm(x, 2, {dim}, true);
      x = x / with_derivative_of(norm, maximum(norm, eps));
    }
    return sum(units[0] * units[1], {dim});
  });
}
ATEN_OP(cosine_similarity, "cosine_similarity(Tensor x1, Tensor x2, int dim=1, float eps=1e-08)");

// Between each row of a and each row of b.
Value distances_by_differences(Value a, Value b, double p) {
  const Value differences = unsqueeze(a, -2) - unsqueeze(b, -3);
  if (p != infinity) return vector_norm(differences, p, {-1});
  // Each of the largest differences has the whole derivative.
  const Value sizes = abs(differences);
  const Value largest = maximum(reduce(Prim::amax, sizes, {-1}, true), 0);
  return with_derivative_of(sum(where(eq(sizes, largest), sizes, 0), {-1}), squeeze(largest, {-1}));
}

Value distances_by_product(Value a, Value b) {
  const Value squares = sum(a * a, {-1}, true) + unsqueeze(sum(b * b, {-1}), -2);
  return power_flat_at_zero(relu(squares - 2 * matmul(a, transposed(b))), 0.5);
}

void require_points(Value x, double p) {
  require_matrices(x, "take distances between the rows of");
  require_float(x, "take distances between the rows of");
  if (!(p >= 0)) fail("expected a distance of order 0 or more, but got ", p);
}

// Mode 1 always takes Euclidean distances from a product, and mode 2 never does.
Value cdist(Value x, Value y, double p, std::optional<int64_t> given_mode) {
  require_points(x, p);
  require_points(y, p);
  require_same_dtype(x, y, "take distances between");
  const int64_t mode = given_mode.value_or(0);
  if (mode < 0 || mode > 2) fail("expected the mode 0, 1 or 2 for cdist, but got ", mode);
  const Value a = widen(x);
  const Value b = conform(widen(y), batch_with(y, {y.size(-2), x.size(-1)}), "points");
  Expr multiplies = p == 2 && mode != 2 ? 1 : 0;
  if (mode == 0) multiplies = multiplies * is_less(kPointsForProduct, max(a.size(-2), b.size(-2)));
  const auto by_product = [&] { return Values{distances_by_product(a, b)}; };
  const auto by_differences = [&] { return Values{distances_by_differences(a, b, p)}; };
  if (multiplies.is_constant()) {
    return to((multiplies == 1 ? by_product() : by_differences())[0], x.dtype());
  }
  return to(prims::cond(size_condition(x.graph(), multiplies), by_product, by_differences)[0],
            x.dtype());
}
ATEN_OP(cdist, "cdist(Tensor x1, Tensor x2, float p=2.0, int? compute_mode=None)",
        "_cdist_forward(Tensor x1, Tensor x2, float p, int? compute_mode)");
ATEN_OP([](Value x, Value y) { return cdist(x, y, 2, 1); },
        "_euclidean_dist(Tensor x1, Tensor x2)");

// The pairs above the diagonal, by rows. Row i starts at pair i (2 n - i - 1) / 2.
Value pdist(Value x, double p) {
  if (x.rank() != 2) fail("pdist needs a matrix, but got ", to_string(x.type()));
  const Expr n = x.size(0);
  const Value pair = prims::iota(x.graph(), floor_div(n * max(n - 1, 0), 2));
  const Value root = sqrt(to((2 * n - 1) * (2 * n - 1) - 8 * pair - 4, DType::f64));
  const Value row = to(((2 * n - 1) - root) * 0.5, DType::i64);
  const Value column = pair - trunc_divide(row * ((2 * n - 1) - row), 2) + row + 1;
  return prims::gather(cdist(x, x, p, 2), {row, column});
}
ATEN_OP(pdist, "pdist(Tensor self, float p=2.0)", "_pdist_forward(Tensor self, float p=2.0)");

}  // namespace

Value power_flat_at_zero(Value x, double exponent) {
  return detach_where(eq(x, 0), pow(detach_where(eq(x, 0), x), exponent));
}

Value norm_operand(Value x, OptionalDType dtype) {
  const Value converted = to(x, dtype.value_or(x.dtype()));
  require_inexact(converted, "take the norm of");
  if (is_complex(x.dtype()) && !is_complex(converted.dtype())) {
    fail("cannot take the norm of ", to_string(x.type()), " as ", to_string(converted.dtype()),
         ": name a complex type");
  }
  return converted;
}

Value vector_norm(Value x, const Scalar& order, const Ints& dims, bool keepdim,
                  OptionalDType dtype) {
  x = norm_operand(x, dtype);
  const double p = order.number();
  const Expr count = reduced_count(x, dims);
  if (p < 0 || p == infinity) {
    require(x.graph(), is_at_most(1, count), [&] {
      return concat("cannot take the norm of order ", p, " along an empty axis of ",
                    to_string(x.type()));
    });
  }
  const auto norm = [&](Value x) {
    if (p == 0) return sum(ne(x, 0), dims, keepdim);
    if (std::isinf(p)) return reduce(p > 0 ? Prim::amax : Prim::amin, abs(x), dims, keepdim);
    if (p == 1 || count == 1) return sum_of_powers(x, 1, dims, keepdim);
    return power_flat_at_zero(sum_of_powers(x, p, dims, keepdim), 1 / p);
  };
  return to(norm(widen(x)), real_type(x.dtype()));
}
ATEN_OP(vector_norm,
        "linalg_vector_norm(Tensor self, Scalar ord=2, int[1]? dim=None, bool keepdim=False, *, "
        "ScalarType? dtype=None)");

Value pairwise_distance(Value a, Value b, double order, double eps, bool keepdim) {
  return vector_norm(a - b + eps, order, {-1}, keepdim);
}
ATEN_OP(pairwise_distance,
        "pairwise_distance(Tensor x1, Tensor x2, float p=2.0, float eps=1e-06, "
        "bool keepdim=False)");

}  // namespace tensmith::ops
