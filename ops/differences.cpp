// Differences, integrals and slopes of sampled functions.

#include "ir/builder.h"
#include "ir/error.h"
#include "ops/movement.h"
#include "ops/promotion.h"
#include "ops/reductions.h"
#include "ops/registration.h"
#include "ops/shapes.h"
#include "ops/views.h"

namespace tensmith::ops {
namespace {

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
