// The products that are arrangements of `matmul` or of an elementwise one, and covariances.
#include <algorithm>
#include <limits>

#include "ir/builder.h"
#include "ir/error.h"
#include "ops/complex.h"
#include "ops/matrices.h"
#include "ops/ops.h"
#include "ops/registration.h"

namespace tensmith::ops {
namespace {

void require_product_rank(Value x, int64_t rank, std::string_view name) {
  if (x.rank() != rank) fail(name, " needs a tensor of rank ", rank, ", not ", to_string(x.type()));
}

Value outer_product(Value a, Value b) {
  require_product_rank(a, 1, "an outer product");
  require_product_rank(b, 1, "an outer product");
  return unsqueeze(a, 1) * unsqueeze(b, 0);
}
ATEN_OP(outer_product, "outer(Tensor self, Tensor vec2)", "ger(Tensor self, Tensor vec2)");

Value addr(Value addend, Value a, Value b, const Scalar& beta, const Scalar& alpha) {
  return promoted(Promotion::common, {addend, a, b}, [&](const Values& x) {
    const auto weight = [&](const Scalar& factor) {
      if (!is_inexact(x[0].dtype()) && is_inexact(factor.dtype())) {
        fail("for integer tensors, alpha and beta must be integers");
      }
      return factor.to_tensor(addend.graph(), x[0].dtype());
    };
    const Value product = outer_product(x[1] * weight(alpha), x[2]);
    return beta.equals(0) ? product : product + align_to(x[0], product.shape()) * weight(beta);
  });
}
ATEN_OP(addr, "addr(Tensor self, Tensor vec1, Tensor vec2, *, Scalar beta=1, Scalar alpha=1)");

// The batch joins the inner axis of one product.
Value addbmm(Value addend, Value a, Value b, const Scalar& beta, const Scalar& alpha) {
  require_product_rank(a, 3, "addbmm");
  require_product_rank(b, 3, "addbmm");
  b = conform(b, {a.size(0), a.size(2), b.size(2)}, "a second batch");
  return addmm(addend, flatten(transpose(a, 0, 1), 1), flatten(b, 0, 1), beta, alpha);
}
ATEN_OP(addbmm,
        "addbmm(Tensor self, Tensor batch1, Tensor batch2, *, Scalar beta=1, Scalar alpha=1)");

Value addmm_activation(Value addend, Value a, Value b, const Scalar& beta, const Scalar& alpha,
                       bool use_gelu) {
  const Value sums = addmm(addend, a, b, beta, alpha);
  return use_gelu ? gelu(sums) : relu(sums);
}
ATEN_OP(addmm_activation,
        "_addmm_activation(Tensor self, Tensor mat1, Tensor mat2, *, Scalar beta=1, "
        "Scalar alpha=1, bool use_gelu=False)");

Value vdot(Value a, Value b) {
  require_product_rank(a, 1, "vdot");
  require_product_rank(b, 1, "vdot");
  return matmul(conj(a), b);
}
ATEN_OP(vdot, "vdot(Tensor self, Tensor other)");

Value vecdot(Value a, Value b, int64_t dim) {
  require_inexact(a, "take the dot product of");
  require_same_dtype(a, b, "take the dot product of");
  return to(sum(conj(widen(a)) * widen(b), {dim}), a.dtype());
}
ATEN_OP(vecdot, "linalg_vecdot(Tensor x, Tensor y, *, int dim=-1)");

// Against an axis of size 1, the other is summed.
Value tensordot(Value a, Value b, const Ints& a_dims, const Ints& b_dims) {
  require_same_dtype(a, b, "multiply");
  if (a_dims.size() != b_dims.size()) {
    fail("cannot contract ", a_dims.size(), " axes with ", b_dims.size());
  }
  const int64_t count = std::ssize(a_dims);
  a = movedim(a, a_dims, axis_range(-count, 0));
  b = movedim(b, b_dims, axis_range(0, count));
  const Shape rows = sizes_between(a, 0, a.rank() - count);
  const Shape columns = sizes_between(b, count, b.rank());
  const Shape depth = broadcast_shapes(a.graph(), sizes_between(a, a.rank() - count, a.rank()),
                                       sizes_between(b, 0, count));
  a = prims::reshape(broadcast_to(a, join(rows, depth)), {product(rows), product(depth)});
  b = prims::reshape(broadcast_to(b, join(depth, columns)), {product(depth), product(columns)});
  return prims::reshape(matmul(a, b), join(rows, columns));
}
ATEN_OP(tensordot, "tensordot(Tensor self, Tensor other, int[] dims_self, int[] dims_other)");

Value inner_product(Value a, Value b) {
  if (a.rank() == 0 || b.rank() == 0) return a * b;
  b = conform(b, with_size(b.shape(), b.rank() - 1, a.size(-1)), "a second factor");
  return tensordot(a, b, {-1}, {-1});
}
ATEN_OP(inner_product, "inner(Tensor self, Tensor other)");

Value kron(Value a, Value b) {
  a = with_rank(a, b.rank());
  b = with_rank(b, a.rank());
  Shape coarse, fine, shape;
  for (int64_t axis = 0; axis < a.rank(); ++axis) {
    coarse = join(coarse, {a.size(axis), 1});
    fine = join(fine, {1, b.size(axis)});
    shape.push_back(a.size(axis) * b.size(axis));
  }
  return prims::reshape(prims::reshape(a, coarse) * prims::reshape(b, fine), shape);
}
ATEN_OP(kron, "kron(Tensor self, Tensor other)");

Value cross_product(Value a, Value b, int64_t dim) {
  require_same_dtype(a, b, "take the cross product of");
  if (a.rank() != b.rank()) {
    fail("cannot take the cross product of ", to_string(a.type()), " and ", to_string(b.type()),
         ": their ranks differ");
  }
  const auto component = [&](Value x, int64_t i) {
    x = conform(x, with_size(x.shape(), existing_axis(x, dim), 3), "a factor of a cross product");
    return narrow(widen(x), dim, i % 3, 1);
  };
  Values parts;
  for (int64_t i = 0; i < 3; ++i) {
    parts.push_back(component(a, i + 1) * component(b, i + 2) -
                    component(a, i + 2) * component(b, i + 1));
  }
  return to(cat(parts, dim), a.dtype());
}
ATEN_OP(cross_product, "linalg_cross(Tensor self, Tensor other, *, int dim=-1)");

// Without an axis, it takes the first of size 3.
Value legacy_cross(Value a, Value b, std::optional<int64_t> dim) {
  for (int64_t axis = 0; axis < a.rank() && !dim; ++axis) {
    if (a.size(axis) == 3) {
      dim = axis;
      break;
    }
    require(a.graph(), 1 - is_equal(a.size(axis), 3),
            [] { return "a dynamic size of 3 would change the axis of cross; name the axis"; });
  }
  if (!dim) fail("cannot take the cross product of ", to_string(a.type()), ": no size is 3");
  return cross_product(a, b, *dim);
}
ATEN_OP(legacy_cross, "cross(Tensor self, Tensor other, int? dim=None)");

// Multiplies a chain of matrices in the order that takes the fewest operations.
class MatrixChain {
 public:
  explicit MatrixChain(Values matrices)
      : matrices_(std::move(matrices)),
        best_(matrices_.size(), std::vector<Split>(matrices_.size())) {
    for (size_t length = 1; length < matrices_.size(); ++length) {
      for (size_t first = 0; first + length < matrices_.size(); ++first)
        plan(first, first + length);
    }
  }

  Value multiply(size_t first, size_t last) const {
    if (first == last) return matrices_[first];
    const size_t middle = best_[first][last].middle;
    const Value left = multiply(first, middle);
    return matmul(left, multiply(middle + 1, last));
  }

 private:
  struct Split {
    double cost = 0;
    size_t middle = 0;  // the last matrix of the left part
  };

  // A dynamic size is usually a batch, and larger than the fixed ones.
  double typical(size_t matrix, int64_t axis) const {
    constexpr int64_t kTypicalBatch = 1024;
    const Bounds bounds = matrices_[matrix].size(axis).bounds();
    return static_cast<double>(std::clamp(kTypicalBatch, bounds.low, bounds.high));
  }

  void plan(size_t first, size_t last) {
    Split& best = best_[first][last] = {.cost = infinity};
    for (size_t middle = first; middle < last; ++middle) {
      const double cost = best_[first][middle].cost + best_[middle + 1][last].cost +
                          typical(first, 0) * typical(middle, 1) * typical(last, 1);
      if (cost <= best.cost) best = {cost, middle};
    }
  }

  Values matrices_;
  std::vector<std::vector<Split>> best_;  // by first and last matrix
};

Value chain_matmul(const Values& matrices) {
  if (matrices.empty()) fail("a chain of products needs a matrix");
  for (Value matrix : matrices) require_product_rank(matrix, 2, "a chain of products");
  return MatrixChain(matrices).multiply(0, matrices.size() - 1);
}
ATEN_OP(chain_matmul, "chain_matmul(Tensor[] matrices)");

Value multi_dot(Values factors) {
  if (factors.size() < 2) fail("multi_dot needs two tensors or more, but got ", factors.size());
  const bool starts_with_vector = factors.front().rank() == 1;
  const bool ends_with_vector = factors.back().rank() == 1;
  if (starts_with_vector) factors.front() = unsqueeze(factors.front(), 0);
  if (ends_with_vector) factors.back() = unsqueeze(factors.back(), 1);
  Value result = chain_matmul(factors);
  if (ends_with_vector) result = squeeze(result, {1});
  return starts_with_vector ? squeeze(result, {0}) : result;
}
ATEN_OP(multi_dot, "linalg_multi_dot(Tensor[] tensors)");

Value bilinear(Value a, Value b, Value weight, OptionalValue bias) {
  require_product_rank(weight, 3, "bilinear");
  const Shape batch = sizes_between(a, 0, existing_axis(a, -1));
  a = conform(a, join(batch, {weight.size(1)}), "a first input");
  b = conform(b, join(batch, {weight.size(2)}), "a second input");
  const Value y = einsum("...i,oij,...j->...o", {a, weight, b});
  return bias ? y + conform(*bias, {weight.size(0)}, "a bias") : y;
}
ATEN_OP(bilinear, "bilinear(Tensor input1, Tensor input2, Tensor weight, Tensor? bias=None)");

// Each list names the axes of the whole product that a factor, or the result, lacks.
Value trilinear(Value a, Value b, Value c, const Ints& not_in_a, const Ints& not_in_b,
                const Ints& not_in_c, const Ints& summed, int64_t /*unroll_dim*/) {
  const int64_t rank = a.rank() + std::ssize(not_in_a);
  const auto letters = [&](const Ints& missing) {
    const Ints axes = wrap_axes(missing, rank);
    std::string term;
    for (int64_t axis = 0; axis < rank; ++axis) {
      if (std::ranges::count(axes, axis) == 0) term += static_cast<char>('a' + axis);
    }
    return term;
  };
  return einsum(concat(letters(not_in_a), ",", letters(not_in_b), ",", letters(not_in_c), "->",
                       letters(summed)),
                {a, b, c});
}
ATEN_OP(trilinear,
        "_trilinear(Tensor i1, Tensor i2, Tensor i3, int[] expand1, int[] expand2, int[] expand3, "
        "int[] sumdim, int unroll_dim=1)");

Value matrix_trace(Value x) {
  require_product_rank(x, 2, "trace");
  return sum(main_diagonal(x));
}
ATEN_OP(matrix_trace, "trace(Tensor self)");

// Covariances. Each row is a variable, and each column an observation.

Value observation_weights(Value weights, const Expr& count, bool are_counts) {
  const char* name = are_counts ? "fweights" : "aweights";
  if (are_counts ? !is_integer(weights.dtype()) : !is_float(weights.dtype())) {
    fail("expected ", name, " of ", are_counts ? "integers" : "floats", ", but got ",
         to_string(weights.type()));
  }
  weights = conform(with_rank(weights, 1), {count}, name);
  require_all(weights >= 0, [&] { return concat(name, " cannot be negative"); });
  return weights;
}

Value covariance(Value x, int64_t correction, OptionalValue counts, OptionalValue reliabilities) {
  if (x.rank() > 2 || x.dtype() == DType::boolean) {
    fail("cannot take the covariance of ", to_string(x.type()),
         ": it needs numbers, and at most two axes");
  }
  x = with_rank(x, 2);
  const Expr n = x.size(1);
  if (reliabilities) reliabilities = observation_weights(*reliabilities, n, false);
  const DType dtype = float_type(reliabilities ? result_type({x, *reliabilities}) : x.dtype());
  x = widen(to(x, dtype));
  Value weights = ones(x.graph(), {n}, real_type(x.dtype()));
  if (counts) weights = weights * observation_weights(*counts, n, true);
  if (reliabilities) weights = weights * *reliabilities;
  Value total = Scalar(n).to_tensor(x.graph(), weights.dtype());
  if (counts || reliabilities) {
    total = sum(weights);
    require_all(ne(total, 0), [] { return "the weights of a covariance sum to zero"; });
  }
  Value freedom = total - correction;
  if (reliabilities) {
    freedom = total - correction * sum(weights * *reliabilities) / total;
    // Rounding must not leave a single observation some.
    if (!counts && correction == 1) {
      freedom = where(size_condition(x.graph(), is_equal(n, 1)), 0, freedom);
    }
  }
  const Value centred = x - sum(x * weights, {1}, true) / total;
  const Value sums = matmul(centred, adjoint(centred * weights));
  return to(squeeze_all(sums / where(freedom <= 0, 0, freedom)), dtype);
}
ATEN_OP(covariance,
        "cov(Tensor self, *, int correction=1, Tensor? fweights=None, Tensor? aweights=None)");

Value corrcoef(Value x) {
  const Value c = covariance(widen(x), 1, {}, {});
  if (c.rank() == 0) return to(c / c, float_type(x.dtype()));
  const Value deviations = sqrt(real(main_diagonal(c)));
  const Value r = c / unsqueeze(deviations, 1) / deviations;
  const auto bounded = [](Value part) { return clamp(part, -1, 1); };
  return to(is_complex(r.dtype()) ? complex(bounded(real(r)), bounded(imag(r))) : bounded(r),
            float_type(x.dtype()));
}
ATEN_OP(corrcoef, "corrcoef(Tensor self)");

}  // namespace
}  // namespace tensmith::ops
