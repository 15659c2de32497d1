#include "ops/products.h"

#include "ir/builder.h"
#include "ir/error.h"
#include "ops/promotion.h"
#include "ops/registration.h"
#include "ops/shapes.h"
#include "ops/views.h"

namespace tensmith::ops {
namespace {

// The primitive's result, in the accumulator's type, and the shape that the operator gives it.
// Whatever follows a product is applied before that reshape, where it can join the kernel.
struct Product {
  Value sums;
  Shape shape;
};

Product multiply(Value a, Value b) {
  auto refusal = [a, b] {
    return concat("cannot multiply ", to_string(a.type()), " by ", to_string(b.type()), ": ");
  };
  require_same_dtype(a, b, "multiply");
  if (a.dtype() == DType::boolean) fail(refusal(), "convert them to numbers");
  if (a.rank() == 0 || b.rank() == 0) fail(refusal(), "each needs an axis");
  bool has_rows = a.rank() > 1;
  bool has_columns = b.rank() > 1;
  a = with_rank(a, 2);
  if (!has_columns) b = unsqueeze(b, 1);

  Graph& graph = a.graph();
  Expr depth = agree(graph, a.size(-1), b.size(-2), [&] {
    return concat(refusal(), "inner sizes ", to_string(a.size(-1)), " and ", to_string(b.size(-2)),
                  " differ");
  });
  a = restate_axis(a, a.rank() - 1, depth);
  b = restate_axis(b, b.rank() - 2, depth);
  Shape a_batch = sizes_between(a, 0, a.rank() - 2);
  Shape b_batch = sizes_between(b, 0, b.rank() - 2);
  Shape batch = broadcast_shapes(graph, a_batch, b_batch);
  Shape shape = batch;
  if (has_rows) shape.push_back(a.size(-2));
  if (has_columns) shape.push_back(b.size(-1));

  // With one matrix on the right, the whole batch is rows of one product.
  if (b_batch.empty()) return {prims::matmul(flatten(a, 0, -2), b), shape};
  return {prims::matmul(broadcast_to(a, join(batch, {a.size(-2), depth})),
                        broadcast_to(b, join(batch, {depth, b.size(-1)}))),
          shape};
}

Value scaled(Value x, const Scalar& factor) {
  return factor.equals(1) ? x : x * factor.to_tensor(x.graph(), x.dtype());
}

}  // namespace

Value matmul(Value a, Value b) {
  Product product = multiply(a, b);
  return prims::reshape(to(product.sums, a.dtype()), product.shape);
}
ATEN_OP(matmul, "matmul(Tensor self, Tensor other)", "mm(Tensor self, Tensor mat2)",
        "bmm(Tensor self, Tensor mat2)", "mv(Tensor self, Tensor vec)",
        "dot(Tensor self, Tensor tensor)", "linalg_matmul(Tensor self, Tensor other)");

Value linear(Value x, Value weight, OptionalValue bias) {
  if (weight.rank() > 2) fail("expected a weight matrix, but got ", to_string(weight.type()));
  weight = transpose(weight, 0, -1);
  return bias ? addmm(*bias, x, weight) : matmul(x, weight);
}
ATEN_OP(linear, "linear(Tensor input, Tensor weight, Tensor? bias=None)");

Value addmm(Value addend, Value a, Value b, const Scalar& beta, const Scalar& alpha) {
  auto [sums, shape] = multiply(a, b);
  // As in BLAS, a term with the factor 0 is left out, whatever it holds.
  sums = alpha.equals(0) ? prims::full_like(sums, int64_t{0}) : scaled(sums, alpha);
  if (!beta.equals(0)) {
    bool is_row = addend.rank() <= 1 && b.rank() > 1;
    if (!is_row) sums = prims::reshape(sums, shape);
    sums = sums + align_to(scaled(to(addend, sums.dtype()), beta), sums.shape());
  }
  return prims::reshape(to(sums, a.dtype()), shape);
}
ATEN_OP(addmm, "addmm(Tensor self, Tensor mat1, Tensor mat2, *, Scalar beta=1, Scalar alpha=1)",
        "baddbmm(Tensor self, Tensor batch1, Tensor batch2, *, Scalar beta=1, Scalar alpha=1)",
        "addmv(Tensor self, Tensor mat, Tensor vec, *, Scalar beta=1, Scalar alpha=1)");

}  // namespace tensmith::ops
