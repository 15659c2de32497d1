#include "ops/grid_sampling.h"

#include <numeric>

#include "ir/builder.h"
#include "ir/error.h"
#include "ops/arithmetic.h"
#include "ops/creation.h"
#include "ops/derivatives.h"
#include "ops/logic.h"
#include "ops/promotion.h"
#include "ops/reductions.h"
#include "ops/registration.h"
#include "ops/shapes.h"
#include "ops/upsampling.h"
#include "ops/views.h"

namespace tensmith::ops {
namespace {

struct GridOptions {
  GridFilter filter = GridFilter::linear;
  GridPadding padding = GridPadding::zeros;
  bool align_corners = false;
  // PyTorch's kernel for volumes differs from that for images at points that are not finite.
  bool is_volume = false;
};

// Brings coordinates into the axis, unless that has zeros around it. At the edges the derivative is
// 0.
Value fold_coordinates(Value at, const Expr& size, const GridOptions& options) {
  if (options.padding == GridPadding::zeros) return at;
  if (options.padding == GridPadding::reflection) {
    const double low = options.align_corners ? 0 : -0.5;
    const Expr period = 2 * (options.align_corners ? size - 1 : size);
    const Value distance = where(at < low, low - at, at - low);
    const Value phase = distance - trunc(distance / max(period, 1)) * period;
    at = where(phase > period - phase, period - phase, phase) + low;
  }
  if (options.is_volume) return where(at <= 0, 0, where(at < size - 1, at, size - 1));
  return where(at >= size - 1, size - 1, where(at > 0, at, 0));
}

// The same values in a larger shape. What follows is computed for each element, and not stored
// first.
Value repeated_in_place(Value x, const Shape& shape) { return barrier(broadcast_to(x, shape)); }

// The pixels that each point reads on one axis, as [N, rows, taps, columns].
struct GridTaps {
  Value pixels;  // whole numbers, which may be outside the axis
  Value weights;
};

GridTaps grid_taps(Value at, const Expr& size, const GridOptions& options) {
  const bool is_cubic = options.filter == GridFilter::cubic;
  at = unsqueeze(is_cubic ? at : fold_coordinates(at, size, options), 2);
  if (options.filter == GridFilter::nearest) return {round(at), full_like(at, 1)};
  const Shape shape = with_size(at.shape(), 2, is_cubic ? 4 : 2);
  const Value tap = to(prims::positions(at.graph(), shape, 2), at.dtype());
  at = repeated_in_place(at, shape);
  const Value left = floor(barrier(at));
  const Value part = at - floor(at);
  if (!is_cubic) return {left + tap, where(eq(tap, 0), 1 - part, part)};
  return {fold_coordinates(left + (tap - 1), size, options), cubic_weight(abs(part - (tap - 1)))};
}

// As integers, where they are inside the axis. A cast saturates, which takes several times as long
// as reading the low bits of 2^23 plus the number.
Value pixel_numbers(Value pixels, const Expr& size) {
  constexpr int64_t kUnit = 1 << 23;
  if (pixels.dtype() != DType::f32 || !provably_less_equal(size, kUnit))
    return to(pixels, DType::i64);
  return prims::bitcast(detach(pixels) + kUnit, DType::i32) & (kUnit - 1);
}

// Only the taps of each axis are stored. A pixel outside the axis has a place so far below 0 that
// the sum over the axes is negative.
Value sample_points(Value x, const Values& coordinates, const GridOptions& options) {
  Graph& graph = x.graph();
  const int64_t rank = std::ssize(coordinates);
  const Value plane = flatten(x, 2);
  const Expr area = plane.size(2);
  require(graph, is_at_most(1, area),
          [&] { return concat("cannot sample ", to_string(x.type()), ", which has no pixels"); });
  const DType integers =
      provably_less_equal(area * rank, highest(DType::i32).integer()) ? DType::i32 : DType::i64;
  const Exprs strides = row_major_strides(sizes_between(x, 2, x.rank()));
  const bool has_outside =
      options.padding == GridPadding::zeros || options.filter == GridFilter::linear;
  Values offsets;
  Values weights;
  for (int64_t axis = 0; axis < rank; ++axis) {
    const Expr size = x.size(2 + axis);
    const GridTaps taps = grid_taps(coordinates[axis], size, options);
    Value offset = to(pixel_numbers(taps.pixels, size), integers) * strides[axis];
    if (has_outside) offset = where((taps.pixels >= 0) & (taps.pixels < size), offset, -area);
    const Shape placed =
        with_sizes(offset, 2, 3, with_size(Shape(1 + rank, 1), 1 + axis, offset.size(2)));
    offsets.push_back(prims::reshape(offset, placed));
    weights.push_back(prims::reshape(taps.weights, placed));
  }

  if (options.filter == GridFilter::nearest) {
    offsets = {std::accumulate(offsets.begin() + 1, offsets.end(), offsets[0],
                               [](Value a, Value b) { return a + b; })};
  }

  // The terms are [N, rows, C, taps..., columns]. With `anew`, a second use shares no node with the
  // first, which would have it stored.
  const Shape shape = with_size(broadcast_tensors(offsets)[0].shape(), 2, x.size(1));
  const auto combined = [&](const Values& parts, Prim prim, bool anew = false) {
    OptionalValue all;
    for (const Value part : parts) {
      const Value spread =
          anew ? barrier(repeated_in_place(part, shape)) : repeated_in_place(part, shape);
      all = all ? prims::apply(prim, {*all, spread}) : spread;
    }
    return *all;
  };
  const Value places = combined(offsets, Prim::add);
  Value terms =
      prims::gather(plane, {prims::positions(graph, shape, 0), prims::positions(graph, shape, 2),
                            to(has_outside ? maximum(places, 0) : places, DType::i64)});
  const Value is_outside = combined(offsets, Prim::add, true) < 0;
  if (has_outside) terms = where(is_outside, 0, terms);
  if (options.filter != GridFilter::nearest) terms = terms * combined(weights, Prim::mul);
  if (options.is_volume && options.filter == GridFilter::linear) {
    terms = where(is_outside, 0, terms);
  }
  return transpose(sum(terms, axis_range(3, 3 + rank)), 1, 2);
}

Value grid_sample(Value x, Value grid, int64_t filter, int64_t padding, bool align_corners) {
  if (filter < 0 || filter > 2) fail("unknown interpolation mode ", filter);
  if (padding < 0 || padding > 2) fail("unknown padding mode ", padding);
  if ((x.rank() != 4 && x.rank() != 5) || grid.rank() != x.rank()) {
    fail("cannot sample ", to_string(x.type()), " with the grid ", to_string(grid.type()),
         ": both need four axes, or both five");
  }
  return sample_grid(x, grid, static_cast<GridFilter>(filter), static_cast<GridPadding>(padding),
                     align_corners);
}
#define GRID_SAMPLER \
  "(Tensor input, Tensor grid, int interpolation_mode, int padding_mode, bool align_corners)"
ATEN_OP(grid_sample, "grid_sampler" GRID_SAMPLER, "grid_sampler_2d" GRID_SAMPLER,
        "grid_sampler_3d" GRID_SAMPLER, "_grid_sampler_2d_cpu_fallback" GRID_SAMPLER);

ATEN_OP(affine_grid, "affine_grid_generator(Tensor theta, SymInt[] size, bool align_corners)");

}  // namespace

Value sample_linearly(Value x, const Values& coordinates) {
  return sample_points(x, coordinates, {});
}

Value sample_grid(Value x, Value grid, GridFilter filter, GridPadding padding, bool align_corners) {
  require_float(x, "sample");
  require_same_dtype(x, grid, "sample");
  const int64_t rank = x.rank() - 2;
  if (rank < 1 || grid.rank() != x.rank()) {
    fail("cannot sample ", to_string(x.type()), " with the grid ", to_string(grid.type()),
         ": they need equally many axes, and three at least");
  }
  const Shape points = sizes_between(grid, 1, rank + 1);
  grid = conform(widen(grid), join(join({x.size(0)}, points), {rank}), "a grid");
  grid = rank == 1 ? unsqueeze(grid, 1) : flatten(grid, 1, rank - 1);
  Values coordinates;
  for (int64_t axis = 0; axis < rank; ++axis) {
    const Expr size = x.size(2 + axis);
    const Value half = full(x.graph(), {}, align_corners ? size - 1 : size, grid.dtype()) * 0.5;
    const Value at = (select(grid, 3, rank - 1 - axis) + 1) * half;
    coordinates.push_back(align_corners ? at : at - 0.5);
    if (filter == GridFilter::rounded) coordinates.back() = round(coordinates.back());
  }
  if (filter == GridFilter::rounded) filter = GridFilter::nearest;
  const GridOptions options = {filter, padding, align_corners, rank == 3};
  return prims::reshape(to(sample_points(widen(x), coordinates, options), x.dtype()),
                        join(sizes_between(x, 0, 2), points));
}

Value affine_grid(Value theta, const Shape& shape, bool align_corners) {
  require_float(theta, "make a grid from");
  const int64_t rank = std::ssize(shape) - 2;
  if (rank != 2 && rank != 3) fail("expected four or five sizes, but got ", to_string(shape));
  Graph& graph = theta.graph();
  require_sizes(graph, shape);
  const Value matrix = prims::reshape(conform(widen(theta), {shape[0], rank, rank + 1}, "a theta"),
                                      join(join({shape[0]}, Shape(rank, 1)), {rank, rank + 1}));
  Value grid = select(matrix, -1, rank);
  for (int64_t axis = 0; axis < rank; ++axis) {
    const Expr& size = shape[2 + axis];
    const Value centres = to(2 * prims::iota(graph, size) - (size - 1), matrix.dtype()) /
                          (align_corners ? max(size - 1, 1) : size);
    grid = grid + along_axis(centres, 1 + axis, rank + 2) * select(matrix, -1, rank - 1 - axis);
  }
  return to(grid, theta.dtype());
}

}  // namespace tensmith::ops
