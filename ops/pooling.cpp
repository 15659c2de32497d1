#include "ops/pooling.h"

#include "ir/builder.h"
#include "ir/error.h"
#include "ops/arithmetic.h"
#include "ops/creation.h"
#include "ops/derivatives.h"
#include "ops/indexing.h"
#include "ops/logic.h"
#include "ops/movement.h"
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

Value pad_axes(Value x, const Scalar& fill, const Exprs& low, const Exprs& high) {
  Exprs none(x.rank() - low.size(), 0);
  if (join(low, high) == Exprs(2 * low.size(), 0)) return x;
  return prims::pad(x, fill.to_tensor(x.graph(), x.dtype()), join(none, low), join(none, high));
}

// Appends the windows' own axes. `beyond` fills what a last, partial window has past the padding.
Value windows(Value x, const PoolGeometry& geometry, const Scalar& fill, const Scalar& beyond) {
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

// The position of the first maximum, or of the last NaN. Padding has the position -1.
Value locate_maxima(Value values, Value positions, size_t count) {
  Ints axes = window_axes(count);
  Value peak = reduce(Prim::amax, values, axes, true);
  Value found = eq(values, peak) & (positions >= 0);
  Value first = reduce(Prim::amin, where(found, positions, highest(DType::i64)), axes, false);
  Value last_nan = reduce(Prim::amax, where(isnan(values), positions, -1), axes, false);
  return where(last_nan >= 0, last_nan, first);
}

// For a derivative, each maximum comes from the first element that has its value.
class MaxPoolRule {
 public:
  explicit MaxPoolRule(const Application& at)
      : x_(at.operands[0]),
        geometry_{at.attributes.ints("kernel"),    at.attributes.ints("strides"),
                  at.attributes.ints("dilations"), at.attributes.exprs("low"),
                  at.attributes.exprs("high"),     at.attributes.integer("ceil_mode") != 0},
        count_(geometry_.kernel.size()),
        positions_(flat_positions(x_, count_)) {
    if (provably_less_equal(positions_.type().element_count(), highest(DType::i32).integer())) {
      positions_ = to(positions_, DType::i32);
    }
    const Value values = windows(x_, geometry_, -infinity, -infinity);
    const Value found = eq(values, with_window_axes(at.results[0])) | isnan(values);
    const Scalar nowhere = highest(positions_.dtype());
    sources_ =
        reduce(Prim::amin, where(found, windows(positions_, geometry_, nowhere, nowhere), nowhere),
               window_axes(count_), false);
  }

  Value tangent(Value dx) const {
    const Value chosen = eq(windows(positions_, geometry_, -1, -1), with_window_axes(sources_));
    return sum(where(chosen, windows(dx, geometry_, 0, 0), 0), window_axes(count_));
  }

  // Each element asks the few windows that cover it, so nothing is scattered. The sum is taken
  // channels last, as the convolutions around a pool store their tensors.
  Value gradient(Value dy) const {
    const Value chosen = eq(covering(sources_, -1), with_window_axes(positions_));
    const Value terms = where(chosen, covering(dy, 0), 0);
    const int64_t channel = first_pooled_axis(x_, count_) - 1;
    if (channel < 0) return sum(terms, window_axes(count_));
    return movedim(sum(movedim(terms, {channel}, {x_.rank() - 1}), window_axes(count_)), {-1},
                   {channel});
  }

 private:
  Value with_window_axes(Value x) const { return reshape(x, join(x.shape(), Shape(count_, 1))); }

  // For each element of the input, a value for each window that may cover it, on appended axes.
  Value covering(Value pooled, const Scalar& fill) const {
    const int64_t first = first_pooled_axis(x_, count_);
    Shape terms;
    Exprs low;
    Exprs high;
    for (size_t i = 0; i < count_; ++i) {
      const int64_t axis = first + static_cast<int64_t>(i);
      const int64_t stride = geometry_.strides[i];
      terms.push_back(ceil_div((geometry_.kernel[i] - 1) * geometry_.dilations[i] + 1, stride));
      low.push_back(terms[i] - 1);
      high.push_back(
          max(ceil_div(geometry_.low[i] + x_.size(axis), stride) - pooled.size(axis), 0));
    }
    pooled = prims::window(pad_axes(pooled, fill, low, high), axis_range(first, x_.rank()), terms,
                           Ints(count_, 1), Ints(count_, 1));
    for (int64_t axis = first; axis < x_.rank(); ++axis) {
      pooled = repeat_interleave(pooled, geometry_.strides[axis - first], axis);
      pooled = prims::slice_axis(pooled, axis, geometry_.low[axis - first], x_.size(axis));
    }
    return pooled;
  }

  Value x_;
  PoolGeometry geometry_;
  size_t count_;
  Value positions_, sources_;
};
DERIVATIVE(
    "max_pool",
    [](const Application& at, const Tangents& tangents) {
      return Tangents{MaxPoolRule(at).tangent(only(tangents))};
    },
    [](const Application& at, const Tangents& cotangents, const std::vector<bool>& /*wanted*/) {
      return Tangents{MaxPoolRule(at).gradient(only(cotangents))};
    });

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

Value locate_adaptive_maxima(Value x, const Shape& sizes) {
  Value positions = adaptive_windows(flat_positions(x, sizes.size()), sizes);
  return locate_maxima(adaptive_windows(x, sizes), positions, sizes.size());
}

bool is_global(const Shape& sizes) { return sizes == Shape(sizes.size(), 1); }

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

// [..., C, H, W] to [..., C * taps, windows].
Value im2col(Value x, const Ints& kernel, const Ints& dilation, const Ints& padding,
             const Ints& stride) {
  x = windows(x, symmetric_pooling(2, kernel, stride, padding, dilation, false), 0, 0);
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

// Of several values for one place the last is kept, but each has a gradient.
Value max_unpool(Value x, Value indices, const Shape& sizes) {
  const int64_t first = first_pooled_axis(x, sizes.size());
  require_sizes(x.graph(), sizes);
  const Value places = flatten(conform(indices, x.shape(), "indices"), first);
  const Value values = flatten(x, first);
  const Value base = zeros(x.graph(), with_size(values.shape(), first, product(sizes)), x.dtype());
  return prims::reshape(with_derivative_of(scatter_add(base, first, places, values),
                                           scatter(base, first, places, values)),
                        with_sizes(x, first, x.rank(), sizes));
}

// Where each window starts on one axis: [planes..., count], from a sample in [0, 1) for each plane.
// The arithmetic is in the samples' own type, whose rounding decides.
Value fractional_starts(Value samples, const Expr& room, const Expr& count) {
  Graph& graph = samples.graph();
  const auto number = [&](const Expr& n) { return Scalar(n).to_tensor(graph, samples.dtype()); };
  const Value step = number(room) / number(max(count - 1, 1));
  const Value i = prims::iota(graph, count);
  const Value starts =
      to((to(i, samples.dtype()) + samples) * step, DType::i64) - to(samples * step, DType::i64);
  return where(eq(i, count - 1), room, starts);
}

Values fractional_max_pool(Value x, const Ints& kernel, const Shape& sizes, Value samples) {
  require_same_dtype(x, samples, "pool");
  require_positive(kernel, "kernel size");
  Graph& graph = x.graph();
  const int64_t rank = std::ssize(kernel);
  const int64_t first = first_pooled_axis(x, rank);
  if (first < 1 || first > 2) fail("cannot pool ", rank, " axes of ", to_string(x.type()));
  const Shape planes = sizes_between(x, 0, first);
  const Expr batch = first == 2 ? x.size(0) : 1;
  samples =
      conform(narrow(samples, 0, 0, batch), {batch, x.size(first - 1), rank}, "random samples");
  samples = prims::reshape(samples, join(planes, {rank}));

  Value positions = zeros(graph, {}, DType::i64);  // [planes..., windows..., taps...]
  for (int64_t i = 0; i < rank; ++i) {
    const Expr room = x.size(first + i) - kernel[i];
    require(graph, is_at_most(sizes[i] - 1, room), [&] {
      return concat("cannot pool axis ", first + i, " of ", to_string(x.type()), " into ",
                    to_string(sizes[i]), " windows of ", kernel[i]);
    });
    // In two dimensions the width's sample comes first.
    const Value sample = narrow(samples, first, rank == 2 ? 1 - i : i, 1);
    const Value starts = prims::reshape(fractional_starts(sample, room, sizes[i]),
                                        join(planes, with_size(Shape(2 * rank, 1), i, sizes[i])));
    positions =
        positions * x.size(first + i) + starts + along_axis(prims::iota(graph, kernel[i]), i, rank);
  }
  const auto take = [&](Value x, Value at) {
    return prims::reshape(gather(flatten(x, first), first, flatten(at, first)), at.shape());
  };
  const Value located = locate_maxima(take(widen(detach(x)), positions), positions, rank);
  return {take(x, located), located};
}

// PyTorch's operators, which differ only in the number of pooled axes.
template <int64_t rank>
struct Pool {
  static Value max(Value x, const Ints& kernel, const Ints& stride, const Ints& padding,
                   const Ints& dilation, bool ceil_mode) {
    return max_pool(x, symmetric_pooling(rank, kernel, stride, padding, dilation, ceil_mode));
  }

  static Values locate(Value x, const Ints& kernel, const Ints& stride, const Ints& padding,
                       const Ints& dilation, bool ceil_mode) {
    PoolGeometry geometry = symmetric_pooling(rank, kernel, stride, padding, dilation, ceil_mode);
    return {max_pool(x, geometry), max_pool_positions(x, geometry)};
  }

  static Value average(Value x, const Ints& kernel, const Ints& stride, const Ints& padding,
                       bool ceil_mode, bool count_include_pad, std::optional<int64_t> divisor) {
    return avg_pool(x, symmetric_pooling(rank, kernel, stride, padding, {1}, ceil_mode),
                    count_include_pad, divisor);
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
    return {adaptive_max_pool(x, each_axis(sizes)), locate_adaptive_maxima(x, each_axis(sizes))};
  }

  static Values fractional(Value x, const Ints& kernel, const Shape& sizes, Value samples) {
    return fractional_max_pool(x, per_axis(kernel, rank, "the kernel size"), each_axis(sizes),
                               samples);
  }

  static Value unpool(Value x, Value indices, const Shape& sizes) {
    return max_unpool(x, indices, each_axis(sizes));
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
#define FRACTIONAL_POOL(n)                                                   \
  "fractional_max_pool" #n "d(Tensor self, int[" #n "] kernel_size, int[" #n \
  "] output_size, "                                                          \
  "Tensor random_samples) -> (Tensor, Tensor)"
ATEN_OP(Pool<2>::fractional, FRACTIONAL_POOL(2));
ATEN_OP(Pool<3>::fractional, FRACTIONAL_POOL(3));
ATEN_OP(Pool<2>::unpool, "max_unpool2d(Tensor self, Tensor indices, SymInt[2] output_size)");
ATEN_OP([](Value x, Value indices, const Shape& sizes, const Ints& /*stride*/,
           const Ints& /*padding*/) { return Pool<3>::unpool(x, indices, sizes); },
        "max_unpool3d(Tensor self, Tensor indices, SymInt[3] output_size, int[3] stride, "
        "int[3] padding)");

}  // namespace

Value max_pool(Value x, const PoolGeometry& geometry) {
  Scalar fill = lowest(x.dtype());
  const auto pool = [&](Value x) {
    Value all = windows(x, geometry, fill, fill);
    return reduce(Prim::amax, all, window_axes(geometry.kernel.size()), false);
  };
  const Attributes attributes = {{"kernel", to_exprs(geometry.kernel)},
                                 {"strides", to_exprs(geometry.strides)},
                                 {"dilations", to_exprs(geometry.dilations)},
                                 {"low", geometry.low},
                                 {"high", geometry.high},
                                 {"ceil_mode", Expr(geometry.ceil_mode ? 1 : 0)}};
  return to(with_derivative("max_pool", widen(x), pool, attributes), x.dtype());
}

Value max_pool_positions(Value x, const PoolGeometry& geometry) {
  const size_t rank = geometry.kernel.size();
  const Scalar fill = lowest(x.dtype());
  return locate_maxima(windows(x, geometry, fill, fill),
                       windows(flat_positions(x, rank), geometry, -1, -1), rank);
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
  Value peaks = is_global(sizes) ? amax(x, axis_range(first, x.rank()), true)
                                 : amax(adaptive_windows(x, sizes), window_axes(sizes.size()));
  Value located = gather(flatten(x, first), -1, flatten(locate_adaptive_maxima(x, sizes), first));
  return with_derivative_of(prims::reshape(located, peaks.shape()), peaks);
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
