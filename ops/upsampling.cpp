#include "ops/upsampling.h"

#include <cmath>

#include "ir/builder.h"
#include "ir/error.h"
#include "ops/arithmetic.h"
#include "ops/indexing.h"
#include "ops/logic.h"
#include "ops/movement.h"
#include "ops/promotion.h"
#include "ops/registration.h"
#include "ops/shapes.h"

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

  // Where each target's centre lies among the sources.
  Value centres(bool align_corners) const {
    if (align_corners) return targets() * (number(from - 1) / number(max(to - 1, 1)));
    return ((targets() + 0.5) * step()) - 0.5;
  }

  Value sample(Value x, Value whole_positions) const {
    return take_axis(x, axis, clamp(ops::to(whole_positions, DType::i64), 0, from - 1));
  }
};

// Resizes the last axis first.
Value resize(Value x, const Shape& sizes, const Scales& scales,
             absl::FunctionRef<Value(Value, const Axis&)> resample) {
  int64_t first = x.rank() - std::ssize(sizes);
  if (first < 0 || (!scales.empty() && scales.size() != sizes.size())) {
    fail("cannot resize ", to_string(x.type()), " to ", to_string(sizes));
  }
  DType real = x.dtype() == DType::f64 ? DType::f64 : DType::f32;
  for (int64_t i = std::ssize(sizes) - 1; i >= 0; --i) {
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
    if (exact) return axis.sample(x, (axis.targets() + 0.5) * axis.step());
    Value by_sizes = Scalar(ignores_scale(axis, sizes)).to_tensor(x.graph(), DType::boolean);
    Value step = where(by_sizes, axis.number(axis.from) / axis.number(axis.to), axis.step());
    return axis.sample(x, axis.targets() * step);
  });
}

// Keys' cubic convolution kernel, with a = -0.75, at distances up to 1 and from 1 to 2.
constexpr double cubic_a = -0.75;
Value cubic_near(Value d) { return (((cubic_a + 2) * d - (cubic_a + 3)) * d * d) + 1; }
Value cubic_far(Value d) { return cubic_a * (((d - 5) * d + 8) * d - 4); }

Value upsample_cubic(Value x, const Shape& sizes, bool align_corners, const Scales& scales) {
  require_float(x, "interpolate");
  return in_float(x, [&](Value x) {
    return resize(x, sizes, scales, [&](Value x, const Axis& axis) {
      Value centres = axis.centres(align_corners);
      Value left = floor(centres);
      Value t = along_axis(centres - left, axis.axis, x.rank());
      return (axis.sample(x, left - 1) * cubic_far(t + 1)) +
             (axis.sample(x, left) * cubic_near(t)) +
             (axis.sample(x, left + 1) * cubic_near(1 - t)) +
             (axis.sample(x, left + 2) * cubic_far(2 - t));
    });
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
Value nearest_by(Value x, const Shape& sizes, const Scales& scales) {
  return nearest(x, output_sizes(x, sizes, scales), scales, exact);
}
#define NEAREST ".vec(Tensor input, SymInt[]? output_size, float[]? scale_factors)"
ATEN_OP(nearest_by<false>, "upsample_nearest1d" NEAREST, "upsample_nearest2d" NEAREST,
        "upsample_nearest3d" NEAREST);
ATEN_OP(nearest_by<true>, "_upsample_nearest_exact1d" NEAREST, "_upsample_nearest_exact2d" NEAREST,
        "_upsample_nearest_exact3d" NEAREST);

template <auto interpolate>
Value interpolate_by(Value x, const Shape& sizes, bool align_corners, const Scales& scales) {
  return interpolate(x, output_sizes(x, sizes, scales), align_corners, scales);
}
#define INTERPOLATED \
  ".vec(Tensor input, SymInt[]? output_size, bool align_corners, float[]? scale_factors)"
ATEN_OP(interpolate_by<upsample_linear>, "upsample_linear1d" INTERPOLATED,
        "upsample_bilinear2d" INTERPOLATED, "upsample_trilinear3d" INTERPOLATED);
ATEN_OP(interpolate_by<upsample_cubic>, "upsample_bicubic2d" INTERPOLATED);

}  // namespace

Value upsample_nearest(Value x, const Shape& sizes, const Scales& scales) {
  return nearest(x, sizes, scales, false);
}

Value upsample_linear(Value x, const Shape& sizes, bool align_corners, const Scales& scales) {
  require_float(x, "interpolate");
  return in_float(x, [&](Value x) {
    return resize(x, sizes, scales, [&](Value x, const Axis& axis) {
      // An axis that keeps its size is copied, whatever the scale.
      if (axis.from == axis.to) return x;
      Value same = Scalar(is_equal(axis.from, axis.to)).to_tensor(x.graph(), DType::boolean);
      Value centres = where(same, axis.targets(), maximum(axis.centres(align_corners), 0));
      Value left = floor(centres);
      Value t = along_axis(centres - left, axis.axis, x.rank());
      return (axis.sample(x, left) * (1 - t)) + (axis.sample(x, left + 1) * t);
    });
  });
}

}  // namespace tensmith::ops
