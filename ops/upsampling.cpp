#include "ops/upsampling.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "ir/builder.h"
#include "ir/error.h"
#include "ops/arithmetic.h"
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

using Scales = std::vector<double>;

// One axis that is resized. Positions are computed in `real`, as PyTorch rounds them.
struct Axis {
  Graph& graph;
  int64_t axis;
  Expr from, to;
  double scale;  // 0 if only the sizes are given
  DType real;

  Value number(const Scalar& value) const { return value.to_tensor(graph, real); }
  Value targets() const { return ops::to(prims::iota(graph, to), real); }
  Value step() const { return scale > 0 ? number(1 / scale) : number(from) / number(to); }

  Value corner_step() const { return number(min(to - 1, 1) * (from - 1)) / number(max(to - 1, 1)); }
  Value keeps_size() const { return Scalar(is_equal(from, to)).to_tensor(graph, DType::boolean); }

  // The number of sources under that many targets, rounded up.
  Expr sources_under(int64_t targets, bool align_corners) const {
    if (align_corners) return ceil_div(targets * (from - 1), max(to - 1, 1));
    if (scale <= 0) return ceil_div(targets * from, to);
    return Scalar(std::min(std::ceil(static_cast<double>(targets) / scale), 0x1p31)).integer();
  }

  // Where each target's centre lies among the sources.
  Value centres(bool align_corners) const {
    if (align_corners) return targets() * corner_step();
    return ((targets() + 0.5) * step()) - 0.5;
  }
};

// Only the last axis needs gathers, so it is resized while the others are smallest. Bytes are
// rounded after each axis, so for them the order is PyTorch's, with the last axis first.
Value resize(Value x, const Shape& sizes, const Scales& scales,
             absl::FunctionRef<Value(Value, const Axis&)> resample) {
  int64_t first = x.rank() - std::ssize(sizes);
  if (first < 0 || (!scales.empty() && scales.size() != sizes.size())) {
    fail("cannot resize ", to_string(x.type()), " to ", to_string(sizes));
  }
  DType real = x.dtype() == DType::f64 ? DType::f64 : DType::f32;
  Ints order;
  for (int64_t i = std::ssize(sizes) - 1; i >= 0; --i) {
    const bool goes_first =
        x.dtype() != DType::u8 && provably_less_equal(sizes[i], x.size(first + i));
    order.insert(goes_first ? order.begin() : order.end(), i);
  }
  for (const int64_t i : order) {
    Axis axis = {x.graph(), first + i, x.size(first + i), sizes[i], scales.empty() ? 0 : scales[i],
                 real};
    require(x.graph(), is_at_most(1, min(axis.from, axis.to)), [&] {
      return concat("cannot resize ", to_string(x.type()), " to ", to_string(sizes),
                    ": the sizes must be positive");
    });
    x = resample(x, axis);
  }
  return x;
}

// Whether each source is taken `factor` times. Where the rounded step is a little short, the first
// target of a source may still fall on the one before.
bool only_repeats(const Axis& axis, const Expr& factor) {
  if (!factor.is_constant() || factor * axis.from != axis.to) return false;
  auto times = static_cast<double>(factor.constant());
  return (axis.scale <= 0 || axis.scale == times) && static_cast<float>(1 / times) * times >= 1;
}

// For a small image, PyTorch ignores a scale that rounds to the same size or to twice the size.
Expr ignores_scale(const Axis& axis, const Shape& sizes) {
  constexpr int64_t small_image = 128;  // the most that its height and width add up to
  if (sizes.size() != 2) return 0;
  return min(is_at_most(sizes[0] + sizes[1], small_image),
             max(is_equal(axis.to, axis.from), is_equal(axis.to, 2 * axis.from)));
}

Value nearest(Value x, const Shape& sizes, const Scales& scales, bool exact) {
  return resize(x, sizes, scales, [&](Value x, Axis axis) {
    axis.real = DType::f32;
    Expr factor = axis.scale >= 1 ? Scalar(axis.scale).integer() : quotient(axis.to, axis.from);
    if (only_repeats(axis, factor)) return repeat_interleave(x, factor, axis.axis);
    if (exact) return take_clamped(x, axis.axis, (axis.targets() + 0.5) * axis.step());
    Value by_sizes = Scalar(ignores_scale(axis, sizes)).to_tensor(x.graph(), DType::boolean);
    Value step = where(by_sizes, axis.number(axis.from) / axis.number(axis.to), axis.step());
    return take_clamped(x, axis.axis, axis.targets() * step);
  });
}

enum class Filter : uint8_t { linear, cubic, lanczos };

// How many sources it reaches on each side.
int64_t filter_radius(Filter filter) { return static_cast<int64_t>(filter) + 1; }

Value filter_weight(Filter filter, Value offset, bool antialias) {
  const Value distance = abs(offset);
  if (filter == Filter::linear) return maximum(1 - distance, 0);
  if (filter == Filter::cubic) return cubic_weight(distance, antialias ? -0.5 : -0.75);
  const Value angle = distance * std::numbers::pi;
  return where(eq(distance, 0), 1,
               where(distance < 3, 3 * sin(angle) * sin(angle / 3) / square(angle), 0));
}

// Sources beyond an edge stand for the one at the edge.
ResizeTaps plain_taps(const Axis& axis, Filter filter, bool align_corners) {
  const int64_t radius = filter_radius(filter);
  Value centres = axis.centres(align_corners);
  if (filter == Filter::linear)
    centres = where(axis.keeps_size(), axis.targets(), maximum(centres, 0));
  const Value left = minimum(floor(centres), axis.from - 1);
  const Value sources = consecutive_sources(left + (1 - radius), 2 * radius);
  return {sources, filter_weight(filter, sources - left - clamp(centres - left, 0, 1), false)};
}

// The filter is stretched to the size of a target, and cut off at the edges.
ResizeTaps antialiased_taps(const Axis& axis, Filter filter, bool align_corners) {
  const int64_t radius = filter_radius(filter);
  const Value step = align_corners ? axis.corner_step() : axis.step();
  const Value stretch = maximum(step, 1);
  const Value centres = (axis.targets() + 0.5) * step;
  const Value sources = consecutive_sources(
      maximum(trunc(centres - stretch * radius + 0.5), 0),
      min(max(axis.sources_under(2 * radius, align_corners), 2 * radius), axis.from));
  const Value weights = where(sources < axis.from,
                              filter_weight(filter, (sources - centres + 0.5) / stretch, true), 0);
  const Value total = sum(weights, {0});
  return {sources, weights / where(eq(total, 0), 1, total)};
}

// OpenCV's INTER_AREA: where no axis `grows`, each source counts by the part of the target that it
// covers. Otherwise a target mixes at most two sources.
ResizeTaps area_taps(const Axis& axis, Value grows) {
  constexpr double kLeastOverlap = 1e-3;
  const Value scale = axis.scale > 0 ? axis.number(axis.scale) : axis.number(axis.to) / axis.from;
  const Value starts = axis.targets() * (1 / scale);
  const Value ends = minimum(starts + 1 / scale, axis.from);
  const Value first = floor(starts);
  const Value sources = consecutive_sources(first, max(axis.sources_under(1, false) + 1, 2));
  const Value overlaps = minimum(ends, sources + 1) - maximum(starts, sources);
  // Where a target starts at the edge of a source, the rounding to float32 decides which it takes.
  const Value beyond = to(to(axis.targets() + 1 - (first + 1) * scale, DType::f32), axis.real);
  const Value share = where((beyond > 0) & (first < axis.from - 1), beyond - floor(beyond), 0);
  const Value mixed = where(eq(sources, first), 1 - share, where(eq(sources, first + 1), share, 0));
  return {sources,
          where(grows, mixed, where(overlaps > kLeastOverlap, overlaps / (ends - starts), 0))};
}

// The same sums, with the weights of the sources beyond an edge added to that of the edge.
ResizeTaps within_edges(const Axis& axis, const ResizeTaps& taps) {
  const Value clamped = clamp(taps.sources, 0, axis.from - 1);
  const Value is_same = eq(unsqueeze(taps.sources, 1), clamped);
  return {taps.sources, sum(where(is_same, taps.weights, 0), {1})};
}

Value over_targets(Value table, int64_t axis, int64_t rank) {
  return reshape(table, join(table.shape(), Shape(rank - axis - 1, 1)));
}

// As in Pillow, the weights have as many binary places as let the largest fit in 16 bits.
Value sum_byte_taps(Value x, const Axis& axis, const ResizeTaps& taps) {
  constexpr int64_t kMostPlaces = 22;
  // From this many taps on, gathering bytes costs more than turning the image twice.
  constexpr int64_t kManyTaps = 5;
  if (axis.axis == x.rank() - 1 && provably_less_equal(kManyTaps, taps.weights.size(0))) {
    Axis turned = axis;
    --turned.axis;
    const auto turn = [](Value x) { return prims::clone(transpose(x, -2, -1)); };
    return turn(sum_byte_taps(turn(x), turned, taps));
  }
  const Value powers = to(pow(2, prims::iota(axis.graph, kMostPlaces + 1)), DType::f64);
  const Value fits = reduce(Prim::amax, taps.weights, {}, false) * powers + 0.5 < 32768;
  const Value one = reduce(Prim::amax, where(fits, powers, 1), {}, false);
  const Value scaled = taps.weights * one;
  const Value weights = to(scaled + where(scaled < 0, -0.5, 0.5), DType::i32);
  const Value terms = to(take_clamped(x, axis.axis, taps.sources), DType::i32) *
                      over_targets(weights, axis.axis, x.rank());
  const Value sums = reduce(Prim::sum, terms, {axis.axis}, false) + to(one / 2, DType::i32);
  const Value places = to(sum(fits) - 1, DType::i32);
  return to(clamp(sums >> places, 0, 255), DType::u8);
}

// Whatever the scale, an axis is copied if it keeps its size; `by_area`, only if all axes do.
Value resize_by_taps(Value input, const Shape& sizes, const Scales& scales, bool by_area,
                     absl::FunctionRef<ResizeTaps(const Axis&)> taps_of) {
  const bool has_bytes = input.dtype() == DType::u8;
  if (!has_bytes) require_float(input, "interpolate");
  const Value resized = resize(widen(input), sizes, scales, [&](Value x, Axis axis) {
    Expr copies = is_equal(axis.from, axis.to);
    for (int64_t i = 0; by_area && axis.scale > 0 && axis.scale != 1 && i < std::ssize(sizes);
         ++i) {
      copies = min(copies, is_equal(input.size(2 + i), sizes[i]));
    }
    if (copies == 1) return x;
    if (has_bytes || by_area) axis.real = DType::f64;
    ResizeTaps taps = taps_of(axis);
    if (copies != 0) {
      const Value is_copy = Scalar(copies).to_tensor(axis.graph, DType::boolean);
      const Value is_first = eq(prims::positions(axis.graph, taps.weights.shape(), 0), 0);
      taps = {where(is_copy, axis.targets(), taps.sources), where(is_copy, is_first, taps.weights)};
    }
    return has_bytes ? sum_byte_taps(x, axis, taps) : sum_taps(x, axis.axis, taps);
  });
  return to(resized, input.dtype());
}

template <Filter filter>
Value interpolate_plainly(Value input, const Shape& sizes, bool align_corners,
                          const Scales& scales) {
  if (input.dtype() == DType::u8 && sizes.size() == 2) {
    return resize_by_taps(input, sizes, scales, false, [&](const Axis& axis) {
      return within_edges(axis, plain_taps(axis, filter, align_corners));
    });
  }
  require_float(input, "interpolate");
  const Value resized = resize(widen(input), sizes, scales, [&](Value x, const Axis& axis) {
    if (filter == Filter::linear && axis.from == axis.to) return x;
    return add_taps(x, axis.axis, plain_taps(axis, filter, align_corners));
  });
  return to(resized, input.dtype());
}

template <Filter filter>
Value interpolate_antialiased(Value x, const Shape& sizes, bool align_corners,
                              const Scales& scales) {
  return resize_by_taps(x, sizes, scales, false, [&](const Axis& axis) {
    return antialiased_taps(axis, filter, align_corners);
  });
}

Value interpolate_by_area(Value x, const Shape& sizes, const Scales& scales) {
  Expr grows = 0;
  for (int64_t i = 0; i < std::ssize(sizes); ++i) {
    const bool is_scaled = !scales.empty() && scales[i] > 0;
    grows = max(grows, is_scaled ? Expr(scales[i] > 1 ? 1 : 0) : is_less(x.size(2 + i), sizes[i]));
  }
  return resize_by_taps(x, sizes, scales, true, [&](const Axis& axis) {
    return area_taps(axis, Scalar(grows).to_tensor(axis.graph, DType::boolean));
  });
}

Expr scaled_size(Graph& graph, const Expr& size, double scale) {
  if (size.is_constant()) return Scalar(Scalar(size).number() * scale).integer();
  // A binary fraction multiplies exactly, so the size stays an expression.
  constexpr int64_t denominator = 1024;
  if (double numerator = scale * denominator; numerator == std::floor(numerator)) {
    return floor_div(size * Scalar(numerator).integer(), denominator);
  }
  return size_from(Scalar(size).to_tensor(graph, DType::f64) * scale);
}

Shape output_sizes(Value x, const Shape& sizes, const Scales& scales) {
  if (sizes.empty() == scales.empty() || std::ssize(sizes) + std::ssize(scales) != x.rank() - 2) {
    fail("cannot resize ", to_string(x.type()),
         ": give either a size or a scale for each spatial axis");
  }
  Shape result = sizes;
  for (double scale : scales) {
    result.push_back(scaled_size(x.graph(), x.size(2 + std::ssize(result)), scale));
  }
  return result;
}

template <bool exact>
Value resize_nearest(Value x, const Shape& sizes, const Scales& scales) {
  return nearest(x, sizes, scales, exact);
}

// Each operator has two overloads. `.vec` takes either sizes or scales. The other takes the sizes,
// and maybe a scale for each axis. The `Options` are `align_corners`, or nothing.
template <auto function, class... Options>
struct Resizing {
  static Value by_either(Value x, const Shape& sizes, Options... options, const Scales& scales) {
    return function(x, output_sizes(x, sizes, scales), options..., scales);
  }

  template <class... Scale>
  static Value by_both(Value x, const Shape& sizes, Options... options, Scale... scales) {
    return function(x, output_sizes(x, sizes, {}), options..., Scales{scales.value_or(0)...});
  }
};

using OptionalScale = std::optional<double>;
#define SCALES_1 "float? scales=None)"
#define SCALES_2 "float? scales_h=None, float? scales_w=None)"
#define SCALES_3 "float? scales_d=None, " SCALES_2
#define SCALE_TYPES_1 OptionalScale
#define SCALE_TYPES_2 OptionalScale, OptionalScale
#define SCALE_TYPES_3 OptionalScale, OptionalScale, OptionalScale
#define BY_EITHER(options) \
  ".vec(Tensor input, SymInt[]? output_size, " options "float[]? scale_factors)"
#define BY_BOTH(n, options) "(Tensor self, SymInt[" #n "] output_size, " options SCALES_##n
#define ALIGN "bool align_corners, "

using Nearest = Resizing<resize_nearest<false>>;
ATEN_OP(Nearest::by_either, "upsample_nearest1d" BY_EITHER(""), "upsample_nearest2d" BY_EITHER(""),
        "upsample_nearest3d" BY_EITHER(""));
ATEN_OP(Nearest::by_both<SCALE_TYPES_1>, "upsample_nearest1d" BY_BOTH(1, ""));
ATEN_OP(Nearest::by_both<SCALE_TYPES_2>, "upsample_nearest2d" BY_BOTH(2, ""));
ATEN_OP(Nearest::by_both<SCALE_TYPES_3>, "upsample_nearest3d" BY_BOTH(3, ""));

using NearestExact = Resizing<resize_nearest<true>>;
ATEN_OP(NearestExact::by_either, "_upsample_nearest_exact1d" BY_EITHER(""),
        "_upsample_nearest_exact2d" BY_EITHER(""), "_upsample_nearest_exact3d" BY_EITHER(""));
ATEN_OP(NearestExact::by_both<SCALE_TYPES_1>, "_upsample_nearest_exact1d" BY_BOTH(1, ""));
ATEN_OP(NearestExact::by_both<SCALE_TYPES_2>, "_upsample_nearest_exact2d" BY_BOTH(2, ""));
ATEN_OP(NearestExact::by_both<SCALE_TYPES_3>, "_upsample_nearest_exact3d" BY_BOTH(3, ""));

using LinearResizing = Resizing<interpolate_plainly<Filter::linear>, bool>;
ATEN_OP(LinearResizing::by_either, "upsample_linear1d" BY_EITHER(ALIGN),
        "upsample_bilinear2d" BY_EITHER(ALIGN), "upsample_trilinear3d" BY_EITHER(ALIGN));
ATEN_OP(LinearResizing::by_both<SCALE_TYPES_1>, "upsample_linear1d" BY_BOTH(1, ALIGN));
ATEN_OP(LinearResizing::by_both<SCALE_TYPES_2>, "upsample_bilinear2d" BY_BOTH(2, ALIGN));
ATEN_OP(LinearResizing::by_both<SCALE_TYPES_3>, "upsample_trilinear3d" BY_BOTH(3, ALIGN));

using CubicResizing = Resizing<interpolate_plainly<Filter::cubic>, bool>;
ATEN_OP(CubicResizing::by_either, "upsample_bicubic2d" BY_EITHER(ALIGN));
ATEN_OP(CubicResizing::by_both<SCALE_TYPES_2>, "upsample_bicubic2d" BY_BOTH(2, ALIGN));

template <Filter filter>
using Antialiased = Resizing<interpolate_antialiased<filter>, bool>;
ATEN_OP(Antialiased<Filter::linear>::by_either, "_upsample_bilinear2d_aa" BY_EITHER(ALIGN));
ATEN_OP(Antialiased<Filter::cubic>::by_either, "_upsample_bicubic2d_aa" BY_EITHER(ALIGN));
ATEN_OP(Antialiased<Filter::lanczos>::by_either, "_upsample_lanczos2d_aa" BY_EITHER(ALIGN));
ATEN_OP(Antialiased<Filter::linear>::by_both<SCALE_TYPES_2>,
        "_upsample_bilinear2d_aa" BY_BOTH(2, ALIGN));
ATEN_OP(Antialiased<Filter::cubic>::by_both<SCALE_TYPES_2>,
        "_upsample_bicubic2d_aa" BY_BOTH(2, ALIGN));
ATEN_OP(Antialiased<Filter::lanczos>::by_both<SCALE_TYPES_2>,
        "_upsample_lanczos2d_aa" BY_BOTH(2, ALIGN));

using AreaResizing = Resizing<interpolate_by_area>;
ATEN_OP(AreaResizing::by_either, "_upsample_inter_area2d" BY_EITHER(""));
ATEN_OP(AreaResizing::by_both<SCALE_TYPES_2>, "_upsample_inter_area2d" BY_BOTH(2, ""));

}  // namespace

Value cubic_weight(Value distance, double a) {
  const Value near = ((a + 2) * distance - (a + 3)) * distance * distance + 1;
  const Value far = a * (((distance - 5) * distance + 8) * distance - 4);
  return where(distance <= 1, near, where(distance >= 2, 0, far));
}

Value consecutive_sources(Value first, const Expr& count) {
  return first + to(unsqueeze(prims::iota(first.graph(), count), 1), first.dtype());
}

Value take_clamped(Value x, int64_t axis, Value whole_positions) {
  return take_axis(x, axis, clamp(to(whole_positions, DType::i64), 0, x.size(axis) - 1));
}

Value add_taps(Value x, int64_t axis, const ResizeTaps& taps) {
  const auto term = [&](int64_t tap) {
    const Value weights = along_axis(to(select(taps.weights, 0, tap), x.dtype()), axis, x.rank());
    return take_clamped(x, axis, select(taps.sources, 0, tap)) * weights;
  };
  Value total = term(0);
  for (int64_t tap = 1; tap < taps.weights.size(0).constant(); ++tap) total = total + term(tap);
  return total;
}

Value sum_taps(Value x, int64_t axis, const ResizeTaps& taps) {
  const Value weights = over_targets(to(taps.weights, x.dtype()), axis, x.rank());
  return sum(where(eq(weights, 0), 0, take_clamped(x, axis, taps.sources) * weights), {axis});
}

}  // namespace tensmith::ops
