// Resize and Upsample, one axis at a time. Sizes and coordinates are computed in float32, the type
// of the scales, which decides the samples that fall between two elements.

#include <algorithm>
#include <cmath>
#include <optional>
#include <string>
#include <vector>

#include "frontend/onnx/operands.h"
#include "ir/builder.h"
#include "ir/error.h"
#include "ops/ops.h"

namespace tensmith::onnx {
namespace {

using namespace ops;

// A scale that is a multiple of 1/256 gives the new size as an expression in the old one.
constexpr int64_t kScaleDenominator = 256;

struct ResizedAxis {
  int64_t axis = 0;
  Expr from, to;
  Value scale;           // f32[], like the rest
  OptionalValue length;  // if a scale was given: `to` before it is rounded down
  Values crop;           // the start and the end, as fractions of the axis
};

// The defaults are what Upsample does, and Resize in opset 10.
struct Resampling {
  std::string mode;
  std::string placement = "asymmetric";
  std::string rounding;  // if empty: up where an axis shrinks, and else down
  double cubic_coefficient = 0;
  bool antialias = false;
  bool excludes_outside = false;
  double extrapolation = 0;
};

Value as_f32(Graph& graph, const Scalar& number) { return number.to_tensor(graph, DType::f32); }

std::optional<double> known_number(Value number) {
  const std::optional<TensorData> data = constant_data(number);
  return data ? std::optional(std::get<double>(data->at(0))) : std::nullopt;
}

// Exporters join the constant scales or sizes of the batch and the channels to computed ones. Taken
// apart again, they show that those axes stay as they are.
Values entries_of(Value list) {
  const Node& node = *list.node;
  if (node.prim == Prim::cat || node.prim == Prim::convert) {
    Values entries;
    for (const Value part : node.operands) {
      if (!part.type().is_static()) return unbind(list, 0);
      for (const Value entry : entries_of(part)) entries.push_back(to(entry, list.dtype()));
    }
    return entries;
  }
  return unbind(list, 0);
}

// Opset 11 gives an empty tensor for an input that it does not use.
Values given_entries(Operation& op, size_t position, size_t count, std::string_view role) {
  const OptionalValue list = op.optional_input(position);
  if (!list || list->type().element_count() == 0) return {};
  return entries_of(conform(*list, {static_cast<int64_t>(count)}, role));
}

Expr size_below(Value length) {
  return prims::bind(to(length, DType::i64), {.low = 0, .high = INT32_MAX});
}

Expr scaled_size(const Expr& size, Value scale) {
  const Value length = as_f32(scale.graph(), size) * scale;
  const std::optional<double> known = known_number(scale);
  if (!known) {
    require_all(scale > 0, [] { return "a scale must be positive"; });
    return size_below(length);
  }
  if (!(*known > 0 && *known <= INT32_MAX)) fail("the scale ", *known, " is out of range");
  const double numerator = *known * kScaleDenominator;
  if (numerator == std::floor(numerator)) {
    return floor_div(size * static_cast<int64_t>(numerator), kScaleDenominator);
  }
  return size.is_constant() ? integers(to(length, DType::i64), 0, "the new size").front()
                            : size_below(length);
}

std::vector<ResizedAxis> by_scales(Value x, const Ints& axes, const Values& scales) {
  std::vector<ResizedAxis> resized;
  for (size_t i = 0; i < axes.size(); ++i) {
    const Expr from = x.size(axes[i]);
    const Value scale = to(scales[i], DType::f32);
    resized.push_back({.axis = axes[i],
                       .from = from,
                       .to = scaled_size(from, scale),
                       .scale = scale,
                       .length = as_f32(x.graph(), from) * scale});
  }
  return resized;
}

std::vector<ResizedAxis> by_sizes(Value x, const Ints& axes, const Values& sizes,
                                  const std::string& policy) {
  Graph& graph = x.graph();
  std::vector<ResizedAxis> resized;
  for (size_t i = 0; i < axes.size(); ++i) {
    const Expr from = x.size(axes[i]);
    const Expr to = integers(sizes[i], 0, "the sizes").front();
    const Value scale = to == from ? as_f32(graph, 1) : as_f32(graph, to) / as_f32(graph, from);
    resized.push_back({.axis = axes[i], .from = from, .to = to, .scale = scale});
  }
  if (policy == "stretch") return resized;
  Value scale = resized.front().scale;
  for (const ResizedAxis& axis : resized) {
    scale = policy == "not_larger" ? minimum(scale, axis.scale) : maximum(scale, axis.scale);
  }
  for (ResizedAxis& axis : resized) {
    axis.scale = scale;
    const Value rounded = to(scale * as_f32(graph, axis.from) + 0.5, DType::i64);
    axis.to = integers(rounded, 0, "the new size").front();
  }
  return resized;
}

bool stays_whole(const ResizedAxis& axis) {
  return known_number(axis.scale) == 1 && (axis.crop.empty() || (known_number(axis.crop[0]) == 0 &&
                                                                 known_number(axis.crop[1]) == 1));
}

Value cropped_points(const ResizedAxis& axis, Value steps) {
  Graph& graph = steps.graph();
  const Value last = as_f32(graph, axis.from - 1);
  const Value start = axis.crop[0];
  const Value end = axis.crop[1];
  return where(as_f32(graph, axis.to) > 1,
               start * last + steps * (end - start) * last / as_f32(graph, max(axis.to - 1, 1)),
               (start + end) * 0.5 * last);
}

// Where each new element lies on the old axis.
Value sample_points(const std::string& placement, const ResizedAxis& axis) {
  Graph& graph = axis.scale.graph();
  const Value steps = to(prims::iota(graph, axis.to), DType::f32);
  const Value from = as_f32(graph, axis.from);
  const Value count = as_f32(graph, axis.to);
  if (placement == "asymmetric") return steps / axis.scale;
  if (placement == "tf_crop_and_resize") return cropped_points(axis, steps);
  if (placement == "align_corners") {
    return steps * (from - 1) / maximum(axis.length.value_or(count) - 1, 1);
  }
  const Value centres = (steps + 0.5) / axis.scale;
  if (placement == "tf_half_pixel_for_nn") return where(eq(axis.scale, 1), steps, centres);
  if (placement == "pytorch_half_pixel") return where(count > 1, centres - 0.5, 0);
  if (placement == "half_pixel") return centres - 0.5;
  return from / 2 * (1 - count / (axis.scale * from)) + centres - 0.5;
}

// The whole scale, if sampling by it only repeats each element. That needs no table of positions.
std::optional<int64_t> repeat_count(const Resampling& how, const ResizedAxis& axis) {
  const bool rounds = how.rounding.starts_with("round");
  const bool floors = how.rounding.empty() || how.rounding == "floor";
  const bool is_centred = how.placement == "half_pixel" || how.placement == "pytorch_half_pixel";
  const Expr factor = quotient(axis.to, axis.from);
  if (!((floors && how.placement == "asymmetric") || (rounds && is_centred)) ||
      !factor.is_constant() || factor * axis.from != axis.to) {
    return std::nullopt;
  }
  const std::optional<double> scale = known_number(axis.scale);
  const bool is_exact = scale ? *scale == static_cast<double>(factor.constant()) : !axis.length;
  return is_exact ? std::optional(factor.constant()) : std::nullopt;
}

Value nearest_sources(const std::string& rounding, const ResizedAxis& axis, Value points) {
  if (rounding.empty()) return where(axis.scale < 1, ops::ceil(points), ops::floor(points));
  if (rounding == "floor") return ops::floor(points);
  if (rounding == "ceil") return ops::ceil(points);
  // A point that is halfway but for the rounding of the scale is a tie.
  constexpr double kTie = 1e-6;
  const Value below = ops::floor(points);
  const Value beyond_half = points - below - 0.5;
  return below + (rounding == "round_prefer_ceil" ? beyond_half >= -kTie : beyond_half > kTie);
}

// How many sources a filter reaches on each side, once it is stretched to the size of a target.
Expr stretched_radius(int64_t radius, const ResizedAxis& axis) {
  // An axis that keeps one element has no smaller scale than this allows for.
  const Value most = as_f32(axis.scale.graph(), 2 * radius * max(axis.from, 1));
  const Value reach = ops::ceil(radius / minimum(axis.scale, 1));
  if (const std::optional<double> known = known_number(reach); known && *known <= INT32_MAX) {
    return min(static_cast<int64_t>(*known), 2 * radius * max(axis.from, 1));
  }
  return prims::bind(to(where(reach < most, reach, most), DType::i64), {.low = 1});
}

Value interpolate(Value x, const Resampling& how, const ResizedAxis& axis, Value points) {
  const bool is_cubic = how.mode == "cubic";
  const int64_t radius = is_cubic ? 2 : 1;
  const Expr reach = how.antialias ? stretched_radius(radius, axis) : radius;
  const Value sources = consecutive_sources(ops::floor(points) + (1 - reach), 2 * reach);
  Value distances = ops::abs(to(sources, x.dtype()) - to(points, x.dtype()));
  if (how.antialias) distances = distances * minimum(axis.scale, 1);
  Value weights =
      is_cubic ? cubic_weight(distances, how.cubic_coefficient) : maximum(1 - distances, 0);
  if (how.excludes_outside) weights = where((sources >= 0) & (sources < axis.from), weights, 0);
  if (how.excludes_outside || how.antialias) {
    const Value total = sum(weights, {0});
    weights = weights / where(eq(total, 0), 1, total);
  }
  // An axis that may turn out to stay whole must not pass an infinity on to its neighbours.
  const bool may_stay = !known_number(axis.scale) && axis.axis < x.rank() - 2;
  return (how.antialias || may_stay ? sum_taps : add_taps)(x, axis.axis, {sources, weights});
}

// As ONNX Runtime does, plain linear sampling truncates. It may not fall short by a rounding error.
Value back_to_integers(Value x, const Resampling& how, DType dtype) {
  constexpr double kRoundingError = 1e-6;
  const bool truncates = how.mode == "linear" && !how.antialias;
  const double slack = bit_width(dtype) > 16 ? kRoundingError * kRoundingError : kRoundingError;
  const Value whole = truncates ? ops::trunc(x * (1 + slack)) : ops::round(x);
  return to(clamp(whole, lowest(dtype), highest(dtype)), dtype);
}

// Only the last axis needs gathers, so it is resized while the others are smallest.
Value resample(Value input, const Resampling& how, std::vector<ResizedAxis> axes) {
  std::erase_if(axes, stays_whole);
  if (axes.empty()) return input;
  const auto turn = [](const ResizedAxis& axis) {
    return provably_less_equal(axis.to, axis.from) ? axis.axis - kFar : -axis.axis;
  };
  std::ranges::sort(axes, {}, turn);

  const DType dtype = input.dtype();
  const bool is_nearest = how.mode == "nearest";
  if (!is_nearest && dtype == DType::boolean) fail("cannot interpolate booleans");
  const DType real = is_float(dtype)         ? compute_type(dtype)
                     : bit_width(dtype) > 16 ? DType::f64
                                             : DType::f32;
  Value x = is_nearest ? input : to(input, real);
  OptionalValue is_outside;
  for (const ResizedAxis& axis : axes) {
    require(x.graph(), max(is_at_most(1, axis.from), is_equal(axis.to, 0)), [&] {
      return concat("cannot enlarge axis ", axis.axis, " of ", to_string(input.type()),
                    ", which is empty");
    });
    const Value points = sample_points(how.placement, axis);
    if (!is_nearest) {
      x = interpolate(x, how, axis, points);
    } else if (const std::optional<int64_t> count = repeat_count(how, axis)) {
      x = repeat_interleave(x, *count, axis.axis);
    } else {
      x = take_clamped(x, axis.axis, nearest_sources(how.rounding, axis, points));
    }
    if (axis.crop.empty()) continue;
    const Value beyond = along_axis((points < 0) | (points > axis.from - 1), axis.axis, x.rank());
    is_outside = is_outside ? *is_outside | beyond : beyond;
  }
  if (!is_nearest) x = is_float(dtype) ? to(x, dtype) : back_to_integers(x, how, dtype);
  return is_outside ? where(*is_outside, to(as_f32(x.graph(), how.extrapolation), dtype), x) : x;
}

Values upsample_scales(Operation& op) {
  const Value x = op.input(0);
  if (op.opset() >= 9) return entries_of(conform(op.input(1), {x.rank()}, "scales"));
  const std::vector<double> numbers =
      op.has("scales") || op.opset() >= 7
          ? op.numbers("scales")
          : std::vector<double>{1, 1, op.number("height_scale"), op.number("width_scale")};
  if (std::ssize(numbers) != x.rank()) {
    fail("cannot resize ", to_string(x.type()), " by ", numbers.size(), " scales");
  }
  Values scales;
  for (const double number : numbers) scales.push_back(as_f32(op.graph(), number));
  return scales;
}

Value lower_upsample(Operation& op) {
  const Value x = op.input(0);
  return resample(x, {.mode = op.choice("mode", {"nearest", "linear", "bilinear"})},
                  by_scales(x, axis_range(0, x.rank()), upsample_scales(op)));
}
ONNX_OP(Upsample, lower_upsample);

Resampling stated_resampling(Operation& op) {
  return {.mode = op.choice("mode", {"nearest", "linear", "cubic"}),
          .placement = op.choice(
              "coordinate_transformation_mode",
              {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners",
               "asymmetric", "tf_half_pixel_for_nn", "tf_crop_and_resize"}),
          .rounding = op.choice("nearest_mode",
                                {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"}),
          .cubic_coefficient = op.number("cubic_coeff_a", -0.75),
          .antialias = op.flag("antialias"),
          .excludes_outside = op.flag("exclude_outside"),
          .extrapolation = op.number("extrapolation_value", 0)};
}

Value lower_resize(Operation& op) {
  if (op.opset() < 11) return lower_upsample(op);
  const Value x = op.input(0);
  const Resampling how = stated_resampling(op);
  Ints axes = op.ints("axes", Ints{});
  if (axes.empty()) axes = axis_range(0, x.rank());
  wrap_axes(axes, x.rank());
  for (int64_t& axis : axes) axis = existing_axis(x, axis);

  const Values scales = given_entries(op, 2, axes.size(), "scales");
  const Values sizes = given_entries(op, 3, axes.size(), "sizes");
  if (scales.empty() == sizes.empty()) fail("exactly one of scales and sizes is required");
  const std::string policy =
      op.choice("keep_aspect_ratio_policy", {"stretch", "not_larger", "not_smaller"});
  std::vector<ResizedAxis> resized =
      sizes.empty() ? by_scales(x, axes, scales) : by_sizes(x, axes, sizes, policy);

  op.optional_input(1);  // only cropping reads it
  if (how.placement == "tf_crop_and_resize") {
    const Values region = given_entries(op, 1, 2 * axes.size(), "a roi");
    if (region.empty()) fail("tf_crop_and_resize needs the input roi");
    for (size_t i = 0; i < axes.size(); ++i) {
      resized[i].crop = {to(region[i], DType::f32), to(region[axes.size() + i], DType::f32)};
    }
  }
  return resample(x, how, resized);
}
ONNX_OP(Resize, lower_resize);

}  // namespace
}  // namespace tensmith::onnx
