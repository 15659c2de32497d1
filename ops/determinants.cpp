#include "ops/determinants.h"

#include <complex>

#include "ir/builder.h"
#include "ops/complex.h"
#include "ops/linear_systems.h"
#include "ops/matrices.h"
#include "ops/ops.h"
#include "ops/registration.h"

namespace tensmith::ops {
namespace {

Value permutation_sign(Value pivots) {
  const Value swaps = sum(ne(pivots, prims::iota(pivots.graph(), pivots.size(-1)) + 1), {-1});
  return to(1 - 2 * (swaps & 1), DType::f64);
}

Value per_matrix(Value x) { return unsqueeze(unsqueeze(x, -1), -1); }

// As in PyTorch, a singular matrix of more than one element has a gradient of 0.
Tangents determinant_tangent(const Application& at, const Tangents& tangents) {
  const Value a = at.operands[0];
  const Value det = per_matrix(at.results[0]);
  const Value at_zero = to(size_condition(a.graph(), is_equal(a.size(-1), 1)), a.dtype());
  const Value cofactors = where(eq(det, 0), at_zero, det * transposed(invert(a)));
  return {sum(cofactors * only(tangents), {-2, -1})};
}
DERIVATIVE("determinant", determinant_tangent);

Values det_with_factors(Value x) {
  const Value a = precise_squares(x, "take the determinant of");
  const auto [lu, pivots, info] = eliminate(a);
  const Value det = permutation_sign(pivots) * prod(main_diagonal(lu), {-1});
  return {to(with_rule("determinant", {a}, {det})[0], x.dtype()), to(lu, x.dtype()), pivots};
}

Tangents slogdet_tangent(const Application& at, const Tangents& tangents) {
  const Value change = sum(transposed(invert(at.operands[0])) * only(tangents), {-2, -1});
  if (!is_complex(change.dtype())) return {std::nullopt, change};
  return {imag(change) * (at.results[0] * std::complex<double>(0, 1)), real(change)};
}
DERIVATIVE("slogdet", slogdet_tangent);

Values slogdet_with_factors(Value x) {
  const Value a = precise_squares(x, "take the determinant of");
  const auto [lu, pivots, info] = eliminate(a);
  const Value d = main_diagonal(lu);
  const Values found = with_rule(
      "slogdet", {a}, {permutation_sign(pivots) * prod(sgn(d), {-1}), sum(log(abs(d)), {-1})});
  return {to(found[0], x.dtype()), to(found[1], real_type(x.dtype())), to(lu, x.dtype()), pivots};
}

Values slogdet(Value x) {
  const Values found = slogdet_with_factors(x);
  return {found[0], found[1]};
}
ATEN_OP(slogdet, "linalg_slogdet(Tensor A) -> (Tensor, Tensor)",
        "slogdet(Tensor self) -> (Tensor, Tensor)");

// PyTorch's backward formulas expect the factors of the transpose of a real, contiguous matrix.
Value as_pytorch_factorizes(Value x) {
  return is_complex(x.dtype()) || x.rank() < 2 ? x : transposed(x);
}
ATEN_OP([](Value x) { return det_with_factors(as_pytorch_factorizes(x)); },
        "_linalg_det(Tensor A) -> (Tensor, Tensor, Tensor)");
ATEN_OP([](Value x) { return slogdet_with_factors(as_pytorch_factorizes(x)); },
        "_linalg_slogdet(Tensor A) -> (Tensor, Tensor, Tensor, Tensor)");

Value logdet(Value x) {
  const Values found = slogdet(x);
  if (is_complex(x.dtype())) return log(found[0]) + found[1];
  return where(found[0] < 0, not_a_number, found[1]);
}
ATEN_OP(logdet, "logdet(Tensor self)");

}  // namespace

Value determinant(Value x) { return det_with_factors(x)[0]; }
ATEN_OP(determinant, "linalg_det(Tensor A)", "det(Tensor self)");

}  // namespace tensmith::ops
