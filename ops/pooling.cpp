#include "ops/pooling.h"

#include "ir/builder.h"
#include "ir/error.h"
#include "ops/arithmetic.h"
#include "ops/creation.h"
#include "ops/indexing.h"
#include "ops/logic.h"
#include "ops/promotion.h"
#include "ops/reductions.h"
#include "ops/registration.h"
#include "ops/shapes.h"
#include "ops/views.h"

namespace tensmith::ops {
namespace {

int64_t first_pooled_axis(Value x, size_t count) {
  if (count == 0 || std::ssize(x.shape()) < static_cast<int64_t>(count)) {
    fail("cannot pool ", count, " axes of ", to_string(x.type()));
  }
  return x.rank() - static_cast<int64_t>(count);
}

void validate(const PoolGeometry& geometry) {
  size_t rank = geometry.kernel.size();
  if (geometry.strides.size() != rank || geometry.dilations.size() != rank ||
      geometry.low.size() != rank || geometry.high.size() != rank) {
    fail("strides, dilations and padding need an entry for each pooled axis");
  }
  require_positive(geometry.kernel, "kernel size");
  require_positive(geometry.strides, "stride");
  require_positive(geometry.dilations, "dilation");
}

Value pad_axes(Value x, const Scalar& fill, const Exprs& low, const Exprs& high) {
  Exprs none(x.rank() - low.size(), 0);
  if (join(low, high) == Exprs(2 * low.size(), 0)) return x;
  return prims::pad(x, fill.to_tensor(x.graph(), x.dtype()), join(none, low), join(none, high));
}

// Appends the windows' own axes. `beyond` fills what a last, partial window has past the padding.
Value windows(Value x, const PoolGeometry& geometry, const Scalar& fill, const Scalar& beyond) {
  validate(geometry);
  int64_t first = first_pooled_axis(x, geometry.kernel.size());
  Shape counts = sizes_between(x, 0, first);
  Exprs overhangs;
  for (int64_t i = 0; first + i < x.rank(); ++i) {
    int64_t stride = geometry.strides[i];
    Expr end = geometry.low[i] + x.size(first + i);
    Expr room = end + geometry.high[i] - ((geometry.kernel[i] - 1) * geometry.dilations[i] + 1);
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
  x = pad_axes(x, fill, geometry.low, geometry.high);
  x = pad_axes(x, beyond, Exprs(overhangs.size(), 0), overhangs);
  Shape kernel = to_exprs(geometry.kernel);
  x = prims::window(x, axis_range(first, x.rank()), kernel, geometry.strides, geometry.dilations);
  return restate(x, join(counts, kernel));
}

Ints window_axes(size_t count) { return axis_range(-static_cast<int64_t>(count), 0); }

// Each element's position among the last axes, flattened.
Value flat_positions(Value x, size_t count) {
  Shape sizes = sizes_between(x, first_pooled_axis(x, count), x.rank());
  return reshape(prims::iota(x.graph(), product(sizes)), sizes);
}

// The maximum and its position: the first one, or the last NaN. Padding has the position -1.
Values locate_maxima(Value values, Value positions, size_t count) {
  Ints axes = window_axes(count);
  Value peak = reduce(Prim::amax, values, axes, true);
  Value found = eq(values, peak) & (positions >= 0);
  Value first = reduce(Prim::amin, where(found, positions, highest(DType::i64)), axes, false);
  Value last_nan = reduce(Prim::amax, where(isnan(values), positions, -1), axes, false);
  return {squeeze(peak, axes), where(last_nan >= 0, last_nan, first)};
}

// Window i of n over an axis of size s is [floor(i * s / n), ceil((i + 1) * s / n)).
struct AdaptiveAxis {
  Value windows;         // with their own axis appended; a short one repeats its last element
  OptionalValue inside;  // false at the repeats, if there can be any
};

AdaptiveAxis adaptive_axis(Value x, int64_t axis, const Expr& count) {
  Expr size = x.size(axis);
  require_sizes(x.graph(), {count});
  require(x.graph(), is_at_most(1, size), [&] {
    return concat("cannot pool axis ", axis, " of ", to_string(x.type()), ", which is empty");
  });
  if (quotient(size, count) * count == size) {
    return {movedim(unflatten(x, axis, {count, quotient(size, count)}), {axis + 1}, {-1}), {}};
  }
  Value i = unsqueeze(prims::iota(x.graph(), count), 1);
  Value last = trunc_divide((i + 1) * size - 1, count);
  Value index = trunc_divide(i * size, count) + prims::iota(x.graph(), ceil_div(size, count) + 1);
  Shape placed = join(with_size(Shape(x.rank(), 1), axis, count), {index.size(1)});
  return {movedim(take_axis(x, axis, minimum(index, last)), {axis + 1}, {-1}),
          reshape(index <= last, placed)};
}

Value adaptive_windows(Value x, const Shape& sizes) {
  int64_t axis = first_pooled_axis(x, sizes.size());
  for (const Expr& count : sizes) x = adaptive_axis(x, axis++, count).windows;
  return x;
}

bool is_global(const Shape& sizes) { return sizes == Shape(sizes.size(), 1); }

PoolGeometry symmetric(int64_t rank, const Ints& kernel, const Ints& stride, const Ints& padding,
                       const Ints& dilation, bool ceil_mode) {
  Exprs amounts = to_exprs(per_axis(padding, rank, "the padding"));
  return {per_axis(kernel, rank, "the kernel size"),
          per_axis(stride.empty() ? kernel : stride, rank, "the stride"),
          per_axis(dilation, rank, "the dilation"),
          amounts,
          amounts,
          ceil_mode};
}

// [..., C, H, W] to [..., C * taps, windows].
Value im2col(Value x, const Ints& kernel, const Ints& dilation, const Ints& padding,
             const Ints& stride) {
  x = windows(x, symmetric(2, kernel, stride, padding, dilation, false), 0, 0);
  return flatten(flatten(movedim(x, {-2, -1}, {-4, -3}), -2), -4, -2);
}
ATEN_OP(im2col,
        "im2col(Tensor self, int[2] kernel_size, int[2] dilation, int[2] padding, int[2] stride)");

// PyTorch's operators, which differ only in the number of pooled axes.
template <int64_t rank>
struct Pool {
  static Value max(Value x, const Ints& kernel, const Ints& stride, const Ints& padding,
                   const Ints& dilation, bool ceil_mode) {
    return max_pool(x, symmetric(rank, kernel, stride, padding, dilation, ceil_mode));
  }

  static Values locate(Value x, const Ints& kernel, const Ints& stride, const Ints& padding,
                       const Ints& dilation, bool ceil_mode) {
    PoolGeometry geometry = symmetric(rank, kernel, stride, padding, dilation, ceil_mode);
    Scalar fill = lowest(x.dtype());
    return locate_maxima(windows(x, geometry, fill, fill),
                         windows(flat_positions(x, rank), geometry, -1, -1), rank);
  }

  static Value average(Value x, const Ints& kernel, const Ints& stride, const Ints& padding,
                       bool ceil_mode, bool count_include_pad, std::optional<int64_t> divisor) {
    return avg_pool(x, symmetric(rank, kernel, stride, padding, {1}, ceil_mode), count_include_pad,
                    divisor);
  }

  static Shape each_axis(const Shape& sizes) {
    if (sizes.size() == 1)
      return Shape(rank, sizes[0]);  // NOLINT(modernize-return-braced-init-list)
    if (std::ssize(sizes) != rank) fail("expected ", rank, " output sizes, but got ", sizes.size());
    return sizes;
  }

  static Value adaptive_average(Value x, const Shape& sizes) {
    return adaptive_avg_pool(x, each_axis(sizes));
  }

  static Values adaptive_locate(Value x, const Shape& sizes) {
    Value positions = adaptive_windows(flat_positions(x, rank), each_axis(sizes));
    return {adaptive_max_pool(x, each_axis(sizes)),
            locate_maxima(adaptive_windows(x, each_axis(sizes)), positions, rank)[1]};
  }
};

#define WINDOW(n) \
  "(Tensor self, int[" #n "] kernel_size, int[" #n "] stride=[], int[" #n "] padding=0, "
#define MAX_POOL(n) WINDOW(n) "int[" #n "] dilation=1, bool ceil_mode=False)"
#define AVG_POOL(n) WINDOW(n) "bool ceil_mode=False, bool count_include_pad=True"
ATEN_OP(Pool<1>::max, "max_pool1d" MAX_POOL(1));
ATEN_OP(Pool<2>::max, "max_pool2d" MAX_POOL(2));
ATEN_OP(Pool<3>::max, "max_pool3d" MAX_POOL(3));
ATEN_OP(Pool<1>::locate, "max_pool1d_with_indices" MAX_POOL(1) " -> (Tensor, Tensor)");
ATEN_OP(Pool<2>::locate, "max_pool2d_with_indices" MAX_POOL(2) " -> (Tensor, Tensor)");
ATEN_OP(Pool<3>::locate, "max_pool3d_with_indices" MAX_POOL(3) " -> (Tensor, Tensor)");
ATEN_OP(
    [](Value x, const Ints& kernel, const Ints& stride, const Ints& padding, bool ceil_mode,
       bool count_include_pad) {
      return Pool<1>::average(x, kernel, stride, padding, ceil_mode, count_include_pad, {});
    },
    "avg_pool1d" AVG_POOL(1) ")");
ATEN_OP(Pool<2>::average, "avg_pool2d" AVG_POOL(2) ", int? divisor_override=None)");
ATEN_OP(Pool<3>::average, "avg_pool3d" AVG_POOL(3) ", int? divisor_override=None)");
ATEN_OP(Pool<1>::adaptive_average, "adaptive_avg_pool1d(Tensor self, int[1] output_size)");
ATEN_OP(Pool<2>::adaptive_average, "adaptive_avg_pool2d(Tensor self, SymInt[2] output_size)",
        "_adaptive_avg_pool2d(Tensor self, SymInt[2] output_size)");
ATEN_OP(Pool<3>::adaptive_average, "adaptive_avg_pool3d(Tensor self, SymInt[3] output_size)",
        "_adaptive_avg_pool3d(Tensor self, SymInt[3] output_size)");
ATEN_OP(Pool<1>::adaptive_locate,
        "adaptive_max_pool1d(Tensor self, int[1] output_size) -> (Tensor, Tensor)");
ATEN_OP(Pool<2>::adaptive_locate,
        "adaptive_max_pool2d(Tensor self, int[2] output_size) -> (Tensor, Tensor)");
ATEN_OP(Pool<3>::adaptive_locate,
        "adaptive_max_pool3d(Tensor self, int[3] output_size) -> (Tensor, Tensor)");

}  // namespace

Value max_pool(Value x, const PoolGeometry& geometry) {
  Scalar fill = lowest(x.dtype());
  Value all = windows(widen(x), geometry, fill, fill);
  return to(reduce(Prim::amax, all, window_axes(geometry.kernel.size()), false), x.dtype());
}

Value avg_pool(Value x, const PoolGeometry& geometry, bool count_include_pad,
               std::optional<int64_t> divisor) {
  if (divisor == 0) fail("the divisor of an average cannot be 0");
  size_t rank = geometry.kernel.size();
  auto pooled_sum = [&](Value x, const Scalar& fill) {
    return reduce(Prim::sum, windows(x, geometry, fill, 0), window_axes(rank), false);
  };
  Value sums = pooled_sum(widen(x), 0);
  Operand count = divisor.value_or(product(to_exprs(geometry.kernel)).constant());
  bool padded = join(geometry.low, geometry.high) != Exprs(2 * rank, 0);
  if (!divisor && (geometry.ceil_mode || (padded && !count_include_pad))) {
    Shape plane = sizes_between(x, first_pooled_axis(x, rank), x.rank());
    count = pooled_sum(ones(x.graph(), plane, sums.dtype()), count_include_pad);
  }
  return is_float(x.dtype()) ? to(sums / count, x.dtype()) : trunc_divide(sums, count);
}

Value adaptive_avg_pool(Value x, const Shape& sizes) {
  require_float(x, "average");
  int64_t axis = first_pooled_axis(x, sizes.size());
  if (is_global(sizes)) return mean(x, axis_range(axis, x.rank()), true);
  return in_float(x, [&](Value x) {
    for (const Expr& count : sizes) {
      auto [all, inside] = adaptive_axis(x, axis++, count);
      x = inside ? sum(where(*inside, all, 0), {-1}) / sum(*inside, {-1}) : mean(all, {-1});
    }
    return x;
  });
}

Value adaptive_max_pool(Value x, const Shape& sizes) {
  int64_t first = first_pooled_axis(x, sizes.size());
  if (is_global(sizes)) return amax(x, axis_range(first, x.rank()), true);
  return amax(adaptive_windows(x, sizes), window_axes(sizes.size()));
}

}  // namespace tensmith::ops
