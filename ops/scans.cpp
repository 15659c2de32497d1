// Running folds besides sums and products; differences and integrals of sampled functions.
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
  const Exprs none(shape.size());
  const auto extend = [&](Values parts, const Expr& low, const Expr& high) {
    for (size_t i = 0; i < parts.size(); ++i) {
      const Value nothing = full(parts[i].graph(), {}, i == 0 ? -infinity : 0, parts[i].dtype());
      parts[i] = prims::pad(parts[i], nothing, with_size(none, 0, low), with_size(none, 0, high));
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

Value diff(Value x, int64_t order, int64_t dim, OptionalValue prepend = {},
           OptionalValue append = {}) {
  if (order < 0) fail("the order of a difference cannot be ", order);
  if (order == 0) return x;
  if (prepend) x = cat({*prepend, x}, dim);
  if (append) x = cat({x, *append}, dim);
  for (; order > 0 && x.size(existing_axis(x, dim)) != 0; --order) {
    Value later = slice(x, dim, 1, {});
    Value earlier = slice(x, dim, {}, -1);
    x = x.dtype() == DType::boolean ? later ^ earlier : later - earlier;
  }
  return x;
}
ATEN_OP(diff, "diff(Tensor self, int n=1, int dim=-1, Tensor? prepend=None, Tensor? append=None)");

// `spacing` is the width of every trapezoid, or holds the sample points.
template <bool cumulative>
Value trapezoid(Value y, const Operand& spacing, int64_t dim) {
  const int64_t from_end = existing_axis(y, dim) - y.rank();
  Operand widths = spacing;
  if (const Value* points = spacing.tensor()) {
    Value x = with_rank(*points, y.rank());
    if (points->rank() == 1) {
      x = along_axis(conform(*points, {y.size(from_end)}, "sample points"), from_end + y.rank(),
                     y.rank());
    }
    widths = diff(x, 1, from_end);
  }
  if (y.dtype() == DType::boolean) fail("cannot integrate ", to_string(y.type()));
  return promoted(Promotion::to_float, {y, widths}, [&](const Values& v) {
    const Value areas = (slice(v[0], from_end, 1, {}) + slice(v[0], from_end, {}, -1)) * v[1];
    return (cumulative ? cumsum(areas, from_end) : sum(areas, {from_end})) / 2;
  });
}
ATEN_OP(trapezoid<false>, "trapezoid.x(Tensor y, Tensor x, *, int dim=-1)",
        "trapezoid.dx(Tensor y, *, Scalar dx=1, int dim=-1)",
        "trapz.x(Tensor y, Tensor x, *, int dim=-1)",
        "trapz.dx(Tensor y, *, float dx=1.0, int dim=-1)");
ATEN_OP(trapezoid<true>, "cumulative_trapezoid.x(Tensor y, Tensor x, *, int dim=-1)",
        "cumulative_trapezoid.dx(Tensor y, *, Scalar dx=1, int dim=-1)");

// The slopes of the parabola through each three neighbours, at the middle one. At an edge, that of
// the nearest parabola or line. `spacing` is a number, or the coordinates along the axis.
Value slopes_along(Value y, Value spacing, int64_t axis, int64_t edge_order) {
  const Expr size = y.size(axis);
  const auto part = [&](Value x, const Expr& start, const Expr& count) {
    return x.rank() == 0 ? x : prims::slice_axis(x, axis, start, count);
  };
  const Value widths =
      spacing.rank() == 0 ? spacing : part(spacing, 1, size - 1) - part(spacing, 0, size - 1);
  const Value slopes = (part(y, 1, size - 1) - part(y, 0, size - 1)) / widths;
  const auto of_neighbours = [&](Value x) {
    return Values{part(x, 0, size - 2), part(x, 1, size - 2)};
  };
  const Values width = of_neighbours(widths);
  const Values slope = of_neighbours(slopes);
  const Value middle = spacing.rank() == 0
                           ? (part(y, 2, size - 2) - part(y, 0, size - 2)) / (2 * spacing)
                           : (slope[0] * width[1] + slope[1] * width[0]) / (width[0] + width[1]);
  Value first = part(slopes, 0, 1);
  Value last = part(slopes, size - 2, 1);
  if (edge_order == 2) {
    first = 2 * first - part(middle, 0, 1);
    last = 2 * last - part(middle, size - 3, 1);
  }
  return cat({first, middle, last}, axis);
}

// There is one spacing for all axes, or one for each.
Values finite_differences(Value y, const std::vector<Operand>& spacings, bool is_shared,
                          const std::optional<Ints>& dims, int64_t edge_order) {
  if (edge_order != 1 && edge_order != 2)
    fail("expected an edge_order of 1 or 2, but got ", edge_order);
  const Ints axes = dims.value_or(axis_range(0, y.rank()));
  wrap_axes(axes, y.rank());
  if (!is_shared && spacings.size() != axes.size()) {
    fail("expected a spacing for each of ", axes.size(), " axes, but got ", spacings.size());
  }
  Values results;
  for (const int64_t dim : axes) {
    const int64_t axis = existing_axis(y, dim);
    require(y.graph(), is_at_most(edge_order + 1, y.size(axis)), [&] {
      return concat("a gradient needs ", edge_order + 1, " elements along axis ", axis,
                    ", but got ", to_string(y.type()));
    });
    Operand spacing = spacings[is_shared ? 0 : results.size()];
    if (const Value* coordinates = spacing.tensor()) {
      spacing = along_axis(conform(*coordinates, {y.size(axis)}, "coordinates"), axis, y.rank());
    }
    results.push_back(promoted(Promotion::to_float, {y, spacing}, [&](const Values& v) {
      return slopes_along(v[0], v[1], axis, edge_order);
    }));
  }
  return results;
}

Values gradient_by_step(Value y, const std::optional<Scalar>& step, const std::optional<Ints>& dims,
                        int64_t edge_order) {
  return finite_differences(y, {step.value_or(1)}, true, dims, edge_order);
}

template <class Spacing>
Values gradient_by_axis(Value y, const std::vector<Spacing>& spacings,
                        const std::optional<Ints>& dims, int64_t edge_order) {
  return finite_differences(y, {spacings.begin(), spacings.end()}, false, dims, edge_order);
}

#define ONE_DIM "int? dim=None, int edge_order=1) -> Tensor[]"
#define SEVERAL_DIMS "int[] dim, int edge_order=1) -> Tensor[]"
ATEN_OP([](Value y, const Ints& dims,
           int64_t order) { return gradient_by_step(y, {}, dims, order); },
        "gradient.array(Tensor self, *, " SEVERAL_DIMS);
ATEN_OP(gradient_by_step, "gradient.scalarint(Tensor self, *, Scalar? spacing=None, " ONE_DIM,
        "gradient.scalararray(Tensor self, *, Scalar spacing, " SEVERAL_DIMS);
ATEN_OP(gradient_by_axis<double>,
        "gradient.scalarrayint(Tensor self, *, Scalar[] spacing, " ONE_DIM,
        "gradient.scalarrayarray(Tensor self, *, Scalar[] spacing, " SEVERAL_DIMS);
ATEN_OP(gradient_by_axis<Value>,
        "gradient.tensorarrayint(Tensor self, *, Tensor[] spacing, " ONE_DIM,
        "gradient.tensorarray(Tensor self, *, Tensor[] spacing, " SEVERAL_DIMS);

}  // namespace
}  // namespace tensmith::ops
