// Running folds besides sums and products: extremes, and logarithms of sums of exponentials.
#include "ir/builder.h"
#include "ir/error.h"
#include "ops/arithmetic.h"
#include "ops/complex.h"
#include "ops/creation.h"
#include "ops/derivatives.h"
#include "ops/indexing.h"
#include "ops/logic.h"
#include "ops/movement.h"
#include "ops/promotion.h"
#include "ops/reductions.h"
#include "ops/registration.h"
#include "ops/shapes.h"
#include "ops/transcendental.h"
#include "ops/views.h"

namespace tensmith::ops {
namespace {

// The last of equal elements wins, and so does the last NaN.
template <bool greatest>
Values running_extreme(Value x, int64_t dim) {
  require_real(x, "compare");
  const int64_t axis = wrap_axis(dim, x.rank());
  if (x.rank() == 0) return {x, full_like(x, 0, DType::i64)};
  Value keys = x.dtype() == DType::boolean ? to(x, DType::i32) : widen(detach(x));
  if (!greatest) keys = is_float(keys.dtype()) ? -keys : ~keys;
  const Value wins = eq(keys, prims::running(Prim::cummax, keys, axis)) | isnan(keys);
  const Value positions = prims::running(
      Prim::cummax, where(wins, prims::positions(x.graph(), x.shape(), axis), 0), axis);
  return {gather(x, axis, positions), positions};
}
ATEN_OP(running_extreme<true>, "cummax(Tensor self, int dim) -> (Tensor, Tensor)");
ATEN_OP(running_extreme<false>, "cummin(Tensor self, int dim) -> (Tensor, Tensor)");

// A sum of exponentials is held as a peak and a factor, and stands for factor * exp(peak).
Value exp_below(Value x, Value peak) { return exp(where(eq(x, peak) & isinf(x), 0, x - peak)); }

Values add_exponentials(const Values& a, const Values& b) {
  const Value peak = maximum(a[0], b[0]);
  return {peak, a[1] * exp_below(a[0], peak) + b[1] * exp_below(b[0], peak)};
}

// Along axis 0, a slice at a time.
Values running_exponentials(const Values& terms) {
  const Value x = terms[0];
  const Value zero = zeros(x.graph(), sizes_between(x, 1, x.rank()), x.dtype());
  const Values sums = prims::scan(
      x.graph(), x.size(0), {full_like(zero, -infinity), zero}, terms, [](const Values& v) {
        const Values next = add_exponentials({v[0], v[1]}, {v[2], v[3]});
        return Values{next[0], next[1], next[0], next[1]};
      });
  return {sums[2], sums[3]};
}

// The same in blocks, which run side by side and are then joined, so that a long axis takes few
// steps.
Values running_exponentials_in_blocks(Values terms) {
  constexpr int64_t kBlock = 64;
  const Shape shape = terms[0].shape();
  if (provably_less_equal(shape[0], kBlock)) return running_exponentials(terms);
  const Expr blocks = ceil_div(shape[0], kBlock);
  const auto extend = [&](Values parts, const Expr& low, const Expr& high) {
    for (size_t i = 0; i < parts.size(); ++i) {
      parts[i] = pad_axis(parts[i], 0, low, high, i == 0 ? -infinity : 0);
    }
    return parts;
  };
  terms = extend(terms, 0, blocks * kBlock - shape[0]);
  for (Value& term : terms) term = transpose(unflatten(term, 0, {blocks, kBlock}), 0, 1);
  const Values own = running_exponentials(terms);
  Values before =
      extend(running_exponentials({select(own[0], 0, -1), select(own[1], 0, -1)}), 1, 0);
  for (Value& part : before) part = prims::slice_axis(part, 0, 0, blocks);
  Values sums = add_exponentials(before, own);
  for (Value& part : sums)
    part = prims::slice_axis(flatten(transpose(part, 0, 1), 0, 1), 0, 0, shape[0]);
  return sums;
}

Value real_logcumsumexp(Value x, int64_t axis) {
  const auto formula = [&](Value x) {
    x = movedim(x, {axis}, {0});
    const Value ones = with_derivative_of(exp_below(x, detach(x)), full_like(x, 1));
    const Values sums = running_exponentials_in_blocks({detach(x), ones});
    return movedim(sums[0] + log(sums[1]), {0}, {axis});
  };
  return with_derivative("logcumsumexp", x, formula, {{"axis", Expr(axis - x.rank())}});
}

// The sum of dy[j] * exp(x[i] - y[j]) over j >= i, in logarithms, for each sign of dy.
Tangents logcumsumexp_gradient(const Application& at, const Tangents& cotangents,
                               const std::vector<bool>& /*wanted*/) {
  const int64_t axis = at.attributes.integer("axis") + at.results[0].rank();
  const auto of_positive = [&](Value dy) {
    const Value logs = where(dy <= 0, -infinity, log(where(dy <= 0, 1, dy)));
    return exp(flip(real_logcumsumexp(flip(logs - at.results[0], {axis}), axis), {axis}) +
               at.operands[0]);
  };
  return {of_positive(only(cotangents)) - of_positive(-only(cotangents))};
}
DERIVATIVE("logcumsumexp", .backward = logcumsumexp_gradient);

// Each step keeps the phase near that of the larger term, so the steps cannot be regrouped.
Value complex_logcumsumexp(Value x, int64_t axis) {
  x = movedim(x, {axis}, {0});
  const Value none = full(x.graph(), sizes_between(x, 1, x.rank()), -infinity, x.dtype());
  const Values sums = prims::scan(x.graph(), x.size(0), {none}, {x}, [](const Values& v) {
    const Value grows = real(v[0]) <= real(v[1]);
    const Value larger = where(grows, v[1], v[0]);
    const Value smaller = where(grows, v[0], v[1]);
    const Value next =
        where(eq(real(smaller), -infinity), larger, larger + log1p(exp(smaller - larger)));
    return Values{next, next};
  });
  return movedim(sums[1], {0}, {axis});
}

Value logcumsumexp(Value x, int64_t dim) {
  require_inexact(x, "take the logcumsumexp of");
  const int64_t axis = wrap_axis(dim, x.rank());
  if (x.rank() == 0 || x.type().element_count() == 0) return x;
  if (is_complex(x.dtype())) return complex_logcumsumexp(x, axis);
  return in_float(x, [&](Value x) { return real_logcumsumexp(x, axis); });
}
ATEN_OP(logcumsumexp, "logcumsumexp(Tensor self, int dim)", "_logcumsumexp(Tensor self, int dim)");

}  // namespace
}  // namespace tensmith::ops
