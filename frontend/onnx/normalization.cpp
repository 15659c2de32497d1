// Normalization layers.

#include "frontend/onnx/operands.h"
#include "ir/error.h"
#include "ops/ops.h"

namespace tensmith::onnx {
namespace {

using namespace ops;

double epsilon(Operation& op) { return op.number("epsilon", 1e-5); }

// Statistics are taken in float32, or in float64 for such an input.
void require_float_statistics(Operation& op) { op.require_default("stash_type", 1); }

// The scale and the bias may broadcast over the normalized axes, and vary over the others.
Values lower_layer_normalization(Operation& op) {
  const Value x = float_input(op);
  require_float_statistics(op);
  const int64_t axis = checked_axis(op.integer("axis", -1), x.rank());
  const auto spread_over_x = [&](Value factor) {
    return broadcast_to(widen(of_one_type({x, factor})[1]), x.shape());
  };
  Value y = layer_norm(widen(x), sizes_between(x, axis, x.rank()), {}, {}, epsilon(op));
  y = y * spread_over_x(op.input(1));
  if (const OptionalValue bias = op.optional_input(2)) y = y + spread_over_x(*bias);
  y = to(y, x.dtype());
  if (op.output_count() == 1) return {y};

  const Ints axes = axis_range(axis, x.rank());
  const Value inverse_deviation = rsqrt(variance(widen(x), axes, 0, true) + epsilon(op));
  return {y, to(mean(widen(x), axes, true), DType::f32), to(inverse_deviation, DType::f32)};
}
ONNX_OP(LayerNormalization, lower_layer_normalization);

Value lower_rms_normalization(Operation& op) {
  const Value x = float_input(op);
  const Value scale = float_input(op, 1);
  require_float_statistics(op);
  const int64_t axis = checked_axis(op.integer("axis", -1), x.rank());
  const Value y = rms_norm(x, sizes_between(x, axis, x.rank()), {}, epsilon(op));
  return to(y, scale.dtype()) * broadcast_to(scale, x.shape());
}
ONNX_OP(RMSNormalization, lower_rms_normalization);

// Exporters also use the training mode to standardize weights.
Values lower_batch_normalization(Operation& op) {
  const Value x = float_input(op);
  const double momentum = op.number("momentum", 0.9);
  op.require_default("spatial", 1);
  if (op.opset() < 7 && !op.flag("is_test")) fail("training mode is supported from opset 14 on");
  const Value scale = float_input(op, 1);
  const Value bias = float_input(op, 2);
  const Value running_mean = float_input(op, 3);
  const Value running_variance = float_input(op, 4);
  if (!op.flag("training_mode")) {
    return {batch_norm(x, scale, bias, running_mean, running_variance, epsilon(op))};
  }

  require_rank_from(x, 2);
  Ints axes = axis_range(1, x.rank());
  axes.front() = 0;
  const Value batch_mean = mean(widen(x), axes);
  const Value batch_variance = variance(widen(x), axes, 0, false);
  const auto update = [&](Value running, Value current) {
    return to(widen(running) * momentum + current * (1 - momentum), running.dtype());
  };
  return {normalize_batch(x, scale, bias, epsilon(op)), update(running_mean, batch_mean),
          update(running_variance, batch_variance)};
}
ONNX_OP(BatchNormalization, lower_batch_normalization);

Value lower_instance_normalization(Operation& op) {
  return instance_norm(float_input(op), float_input(op, 1), float_input(op, 2), epsilon(op));
}
ONNX_OP(InstanceNormalization, lower_instance_normalization);

// Before opset 21, the scale and the bias have an entry for each group, not for each channel.
Value lower_group_normalization(Operation& op) {
  const Value x = float_input(op);
  require_rank_from(x, 2);
  require_float_statistics(op);
  const int64_t groups = op.integer("num_groups");
  if (groups < 1) fail("the number of groups must be positive, not ", groups);
  const auto per_channel = [&](size_t position) {
    const Value given = float_input(op, position);
    return op.opset() < 21 ? repeat_interleave(given, floor_div(x.size(1), groups), 0) : given;
  };
  return group_norm(x, groups, per_channel(1), per_channel(2), epsilon(op));
}
ONNX_OP(GroupNormalization, lower_group_normalization);

}  // namespace
}  // namespace tensmith::onnx
