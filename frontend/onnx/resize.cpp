// Resize, by nearest or linear sampling, one axis at a time. Sizes and coordinates are computed in
// float32, the type of the scales, which decides the samples that fall between two elements.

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
  Expr size;
  Value scale;  // f32[]
};

Value as_f32(Graph& graph, const Expr& size) { return Scalar(size).to_tensor(graph, DType::f32); }

std::optional<double> known_scale(Value scale) {
  const std::optional<TensorData> data = constant_data(scale);
  return data ? std::optional(std::get<double>(data->at(0))) : std::nullopt;
}

Expr scaled_size(const Expr& size, Value scale) {
  if (const std::optional<double> known = known_scale(scale)) {
    if (!(*known > 0 && *known <= INT32_MAX)) fail("the scale ", *known, " is out of range");
    const double numerator = *known * kScaleDenominator;
    if (numerator == std::floor(numerator)) {
      return floor_div(size * static_cast<int64_t>(numerator), kScaleDenominator);
    }
  }
  return integers(to(as_f32(scale.graph(), size) * scale, DType::i64), 0, "the new size").front();
}

// Opset 11 gives an empty tensor for the one of `scales` and `sizes` that it does not use.
OptionalValue given_input(Operation& op, size_t position, size_t count) {
  const OptionalValue value = op.optional_input(position);
  if (!value || value->type().element_count() == 0) return std::nullopt;
  if (value->shape() != Shape{static_cast<int64_t>(count)}) {
    fail("cannot resize ", count, " axes by ", to_string(value->type()));
  }
  return value;
}

// Only the axes that may change.
std::vector<ResizedAxis> resized_axes(Operation& op) {
  const Value x = op.input(0);
  const Ints axes = op.ints("axes", axis_range(0, x.rank()));
  wrap_axes(axes, x.rank());
  const OptionalValue scales = given_input(op, 2, axes.size());
  const OptionalValue sizes = given_input(op, 3, axes.size());
  if (scales.has_value() == sizes.has_value()) fail("exactly one of scales and sizes is required");
  const Exprs new_sizes = sizes ? integers(*sizes, 0, "the sizes") : Exprs{};

  std::vector<ResizedAxis> resized;
  for (int64_t i = 0; i < std::ssize(axes); ++i) {
    const int64_t axis = checked_axis(axes[i], x.rank());
    if (scales) {
      const Value scale = ops::select(to(*scales, DType::f32), 0, i);
      if (known_scale(scale) == 1) continue;
      resized.push_back({.axis = axis, .size = scaled_size(x.size(axis), scale), .scale = scale});
    } else if (new_sizes[i] != x.size(axis)) {
      const Value scale = as_f32(op.graph(), new_sizes[i]) / as_f32(op.graph(), x.size(axis));
      resized.push_back({.axis = axis, .size = new_sizes[i], .scale = scale});
    }
  }
  return resized;
}

// ONNX's test data aligns the corners of the unrounded size, and runtimes those of the rounded one.
void require_whole_size(const Expr& size, const ResizedAxis& resized) {
  Graph& graph = resized.scale.graph();
  const std::optional<double> known = known_scale(resized.scale);
  if (known && *known == std::floor(*known)) return;
  const Value is_whole = eq(as_f32(graph, size) * resized.scale, as_f32(graph, resized.size));
  require_all(is_whole, [] {
    return "align_corners is not supported with a scale that gives a fractional size; give sizes";
  });
}

// Where each new element lies on the old axis.
Value sample_points(const std::string& mode, const Expr& size, const ResizedAxis& resized) {
  Graph& graph = resized.scale.graph();
  const Value steps = to(prims::iota(graph, resized.size), DType::f32);
  if (mode == "asymmetric") return steps / resized.scale;
  if (mode == "align_corners") {
    return steps * as_f32(graph, size - 1) / as_f32(graph, max(resized.size - 1, 1));
  }
  const Value centres = (steps + 0.5) / resized.scale - 0.5;
  return mode == "half_pixel" ? centres : where(as_f32(graph, resized.size) > 1, centres, 0);
}

Value take_clamped(Value x, int64_t axis, Value points) {
  return take_axis(x, axis, clamp(to(points, DType::i64), 0, x.size(axis) - 1));
}

Value nearest(const std::string& rounding, Value points) {
  if (rounding == "floor") return ops::floor(points);
  if (rounding == "ceil") return ops::ceil(points);
  return rounding == "round_prefer_ceil" ? ops::floor(points + 0.5) : ops::ceil(points - 0.5);
}

Value interpolate(Value x, int64_t axis, Value points) {
  const Value below = ops::floor(points);
  const Value weight = along_axis(to(points - below, x.dtype()), axis, x.rank());
  return take_clamped(x, axis, below) * (1 - weight) + take_clamped(x, axis, below + 1) * weight;
}

Value lower_resize(Operation& op) {
  if (op.opset() < 11) fail("Resize is supported from opset 11 on");
  const bool is_linear = op.choice("mode", {"nearest", "linear"}) == "linear";
  const std::string mode =
      op.choice("coordinate_transformation_mode",
                {"half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"});
  const std::string rounding =
      op.choice("nearest_mode", {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"});
  op.choice("keep_aspect_ratio_policy", {"stretch"});
  op.require_default("antialias", 0);
  // These concern only cubic sampling and cropping.
  op.ignore("cubic_coeff_a");
  op.ignore("exclude_outside");
  op.ignore("extrapolation_value");
  op.optional_input(1);

  Value x = is_linear ? widen(float_input(op)) : op.input(0);
  const OptionalValue scales = op.optional_input(2);
  const bool is_scaled = scales && scales->type().element_count() != 0;
  for (const ResizedAxis& resized : resized_axes(op)) {
    const Expr size = x.size(resized.axis);
    if (is_scaled && mode == "align_corners") require_whole_size(size, resized);
    const Value points = sample_points(mode, size, resized);
    x = is_linear ? interpolate(x, resized.axis, points)
                  : take_clamped(x, resized.axis, nearest(rounding, points));
  }
  return to(x, op.input(0).dtype());
}
ONNX_OP(Resize, lower_resize);

}  // namespace
}  // namespace tensmith::onnx
