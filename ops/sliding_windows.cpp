#include "ops/sliding_windows.h"

#include "ir/builder.h"
#include "ir/error.h"
#include "ops/arithmetic.h"
#include "ops/indexing.h"
#include "ops/logic.h"
#include "ops/promotion.h"
#include "ops/reductions.h"
#include "ops/registration.h"
#include "ops/shapes.h"
#include "ops/views.h"

namespace tensmith::ops {
namespace {

void validate_pooling(const PoolGeometry& geometry) {
  size_t rank = geometry.kernel.size();
  if (geometry.strides.size() != rank || geometry.dilations.size() != rank ||
      geometry.low.size() != rank || geometry.high.size() != rank) {
    fail("strides, dilations and padding need an entry for each pooled axis");
  }
  require_positive(geometry.kernel, "kernel size");
  require_positive(geometry.strides, "stride");
  require_positive(geometry.dilations, "dilation");
}

// [..., C, H, W] to [..., C * taps, windows].
Value im2col(Value x, const Ints& kernel, const Ints& dilation, const Ints& padding,
             const Ints& stride) {
  x = sliding_windows(x, symmetric_pooling(2, kernel, stride, padding, dilation, false), 0, 0);
  return flatten(flatten(movedim(x, {-2, -1}, {-4, -3}), -2), -4, -2);
}
ATEN_OP(im2col,
        "im2col(Tensor self, int[2] kernel_size, int[2] dilation, int[2] padding, int[2] stride)");

// Sums the windows of one axis back into an axis of that size. `x` has their taps and then their
// number on `axis` and the next. Each element asks the few windows that may cover it.
Value overlap_windows(Value x, int64_t axis, const Expr& size, const Expr& kernel,
                      const prims::ConvolutionGeometry& geometry, size_t i) {
  Graph& graph = x.graph();
  const int64_t stride = geometry.strides[i];
  const int64_t dilation = geometry.dilations[i];
  const Expr count = x.size(axis + 1);
  const Value place = prims::iota(graph, size) + geometry.low[i];
  const Value term =
      unsqueeze(prims::iota(graph, dilation == 1 ? ceil_div(kernel, stride) : kernel), 1);
  const Value tap = dilation == 1 ? fmod(place, stride) + term * stride : term;
  const Value start = place - tap * dilation;
  const Value window = trunc_divide(start, stride);
  const Value covers =
      (tap < kernel) & (start >= 0) & eq(window * stride, start) & (window < count);
  const Value terms =
      take_axis(flatten(x, axis, axis + 1), axis, where(covers, tap * count + window, 0));
  const Shape placed = join(covers.shape(), Shape(x.rank() - axis - 2, 1));
  return reduce(Prim::sum, where(reshape(covers, placed), terms, 0), {axis}, false);
}

// [..., C * taps, windows] to [..., C, H, W].
Value col2im(Value x, const Shape& sizes, const Ints& kernel, const Ints& dilation,
             const Ints& padding, const Ints& stride) {
  const PoolGeometry geometry = symmetric_pooling(2, kernel, stride, padding, dilation, false);
  validate_pooling(geometry);
  if (sizes.size() != 2 || x.rank() < 2 || x.rank() > 3) {
    fail("cannot fold ", to_string(x.type()), " into ", to_string(sizes),
         ": expected two or three axes, and two sizes");
  }
  return fold_windows(x, sizes, to_exprs(geometry.kernel),
                      {geometry.strides, geometry.dilations, geometry.low, geometry.high});
}
ATEN_OP(col2im,
        "col2im(Tensor self, SymInt[2] output_size, int[2] kernel_size, int[2] dilation, "
        "int[2] padding, int[2] stride)");

}  // namespace

PoolGeometry symmetric_pooling(int64_t rank, const Ints& kernel, const Ints& stride,
                               const Ints& padding, const Ints& dilation, bool ceil_mode) {
  Exprs amounts = to_exprs(per_axis(padding, rank, "the padding"));
  return {per_axis(kernel, rank, "the kernel size"),
          per_axis(stride.empty() ? kernel : stride, rank, "the stride"),
          per_axis(dilation, rank, "the dilation"),
          amounts,
          amounts,
          ceil_mode};
}

int64_t first_pooled_axis(Value x, size_t count) {
  if (count == 0 || std::ssize(x.shape()) < static_cast<int64_t>(count)) {
    fail("cannot pool ", count, " axes of ", to_string(x.type()));
  }
  return x.rank() - static_cast<int64_t>(count);
}

Value pad_last_axes(Value x, const Scalar& fill, const Exprs& low, const Exprs& high) {
  Exprs none(x.rank() - low.size(), 0);
  if (join(low, high) == Exprs(2 * low.size(), 0)) return x;
  return prims::pad(x, fill.to_tensor(x.graph(), x.dtype()), join(none, low), join(none, high));
}

Value sliding_windows(Value x, const PoolGeometry& geometry, const Scalar& fill,
                      const Scalar& beyond) {
  validate_pooling(geometry);
  int64_t first = first_pooled_axis(x, geometry.kernel.size());
  Shape counts = sizes_between(x, 0, first);
  Exprs overhangs;
  for (int64_t i = 0; first + i < x.rank(); ++i) {
    int64_t stride = geometry.strides[i];
    Expr end = geometry.low[i] + x.size(first + i);
    Expr room = end + geometry.high[i] - (Expr(geometry.kernel[i] - 1) * geometry.dilations[i] + 1);
    Expr count = geometry.ceil_mode ? min(ceil_div(room, stride) + 1, ceil_div(end, stride))
                                    : floor_div(room, stride) + 1;
    require(x.graph(),
            min(is_at_most(1, count), is_at_most(0, min(geometry.low[i], geometry.high[i]))), [&] {
              return concat("cannot pool ", to_string(x.type()), ": a window of ",
                            geometry.kernel[i], " does not fit axis ", first + i,
                            " with its padding");
            });
    counts.push_back(count);
    overhangs.push_back(geometry.ceil_mode ? max((count - 1) * stride - room, 0) : 0);
  }
  x = pad_last_axes(x, fill, geometry.low, geometry.high);
  x = pad_last_axes(x, beyond, Exprs(overhangs.size(), 0), overhangs);
  Shape kernel = to_exprs(geometry.kernel);
  x = prims::window(x, axis_range(first, x.rank()), kernel, geometry.strides, geometry.dilations);
  return restate(x, join(counts, kernel));
}

Ints window_axes(size_t count) { return axis_range(-static_cast<int64_t>(count), 0); }

Value flat_positions(Value x, size_t count) {
  Shape sizes = sizes_between(x, first_pooled_axis(x, count), x.rank());
  return reshape(prims::iota(x.graph(), product(sizes)), sizes);
}

Value locate_maxima(Value values, Value positions, size_t count) {
  Ints axes = window_axes(count);
  Value peak = reduce(Prim::amax, values, axes, true);
  Value found = eq(values, peak) & (positions >= 0);
  Value first = reduce(Prim::amin, where(found, positions, highest(DType::i64)), axes, false);
  Value last_nan = reduce(Prim::amax, where(isnan(values), positions, -1), axes, false);
  return where(last_nan >= 0, last_nan, first);
}

Value fold_windows(Value x, const Shape& sizes, const Shape& kernel,
                   const prims::ConvolutionGeometry& geometry) {
  const int64_t rank = std::ssize(sizes);
  Shape counts;
  for (int64_t i = 0; i < rank; ++i) {
    const Expr span = (kernel[i] - 1) * geometry.dilations[i] + 1;
    const Expr room = geometry.low[i] + sizes[i] + geometry.high[i] - span;
    require(x.graph(), is_at_most(0, min(room, min(sizes[i], geometry.low[i]))), [&] {
      return concat("cannot fold ", to_string(x.type()), " into ", to_string(sizes),
                    ": the kernel does not fit");
    });
    counts.push_back(floor_div(room, geometry.strides[i]) + 1);
  }
  const Expr channels = quotient(x.size(-2), product(kernel));
  const int64_t first = x.rank() - 1;
  const Shape lead = sizes_between(x, 0, first - 1);
  Value sums = conform(x, join(lead, {channels * product(kernel), product(counts)}), "columns");
  sums = x.dtype() == DType::boolean ? to(sums, DType::i32) : widen(sums);
  Ints paired = axis_range(0, first);
  for (int64_t i = 0; i < rank; ++i) paired.insert(paired.end(), {first + i, first + rank + i});
  sums = permute(prims::reshape(sums, join(join(lead, {channels}), join(kernel, counts))), paired);
  for (int64_t i = 0; i < rank; ++i) {
    sums = overlap_windows(sums, first + i, sizes[i], kernel[i], geometry, i);
  }
  return to(sums, x.dtype());
}

}  // namespace tensmith::ops
