// Normalization layers.

#include "frontend/onnx/element_type.h"
#include "frontend/onnx/operands.h"
#include "ir/error.h"
#include "ops/ops.h"

namespace tensmith::onnx {
namespace {

using namespace ops;

double epsilon(Operation& op) { return op.number("epsilon", 1e-5); }

DType stash_type(Operation& op) {
  const DType dtype = element_type(op.integer("stash_type", 1));
  if (!is_float(dtype)) fail("stash_type must be a float type, not ", to_string(dtype));
  return dtype;
}

// Statistics are taken in float32, or in float64 if that is the input's type or `stash_type`.
Value precise_input(Operation& op) {
  const Value x = float_input(op);
  return stash_type(op) == DType::f64 ? to(x, DType::f64) : widen(x);
}

// The scale and the bias may broadcast over the normalized axes, and vary over the others.
Value spread_input(Operation& op, size_t position, Value x) {
  return broadcast_to(to(float_input(op, position), x.dtype()), x.shape());
}

// Before opset 17 it is ONNX Runtime's own, whose result has the type of the scale.
Values lower_layer_normalization(Operation& op) {
  const Value x = precise_input(op);
  if (op.opset() >= 17) of_one_type({op.input(0), op.input(1)});
  const int64_t axis = existing_axis(x, op.integer("axis", -1));
  Value y = layer_norm(x, sizes_between(x, axis, x.rank()), {}, {}, epsilon(op));
  y = y * spread_input(op, 1, x);
  if (op.optional_input(2)) y = y + spread_input(op, 2, x);
  y = to(y, op.input(1).dtype());
  if (op.output_count() == 1) return {y};

  const Ints axes = axis_range(axis, x.rank());
  const Value inverse_deviation = rsqrt(variance(x, axes, 0, true) + epsilon(op));
  return {y, to(mean(x, axes, true), stash_type(op)), to(inverse_deviation, stash_type(op))};
}
ONNX_OP(LayerNormalization, lower_layer_normalization);

Value lower_rms_normalization(Operation& op) {
  const Value x = precise_input(op);
  const int64_t axis = existing_axis(x, op.integer("axis", -1));
  const Value y = rms_norm(x, sizes_between(x, axis, x.rank()), {}, epsilon(op));
  return to(y * spread_input(op, 1, x), op.input(1).dtype());
}
ONNX_OP(RMSNormalization, lower_rms_normalization);

// ONNX Runtime's own, though in the default domain.
Values lower_simplified_normalization(Operation& op) {
  const Value x = precise_input(op);
  const Ints axes = axis_range(existing_axis(x, op.integer("axis", -1)), x.rank());
  return {lower_rms_normalization(op),
          to(rsqrt(mean(square(x), axes, true) + epsilon(op)), stash_type(op))};
}
ONNX_OP(SimplifiedLayerNormalization, lower_simplified_normalization);

bool is_training(Operation& op) {
  if (op.opset() < 7) return op.integer("is_test", 0) == 0;
  return op.opset() < 14 ? op.output_count() > 1 : op.flag("training_mode");
}

// Exporters also use the training mode to standardize weights. The last output of the old opsets is
// the inverse deviation, as in ONNX Runtime.
Values lower_batch_normalization(Operation& op) {
  const Value given = float_input(op);
  require_rank_from(given, 1);
  const double momentum = op.number("momentum", 0.9);
  // Without `spatial`, each element of a sample is a channel.
  const bool is_spatial = op.opset() >= 9 || op.flag("spatial", true);
  const Value ranked = given.rank() == 1 ? unsqueeze(given, 1) : given;
  const Value x = is_spatial ? ranked : flatten(ranked, 1);
  const auto vector = [&](size_t position) {
    return is_spatial ? float_input(op, position) : flatten(float_input(op, position));
  };
  if (!is_training(op)) {
    const Value y = batch_norm(x, vector(1), vector(2), vector(3), vector(4), epsilon(op));
    return {reshape(y, given.shape())};
  }

  Ints axes = axis_range(1, x.rank());
  axes.front() = 0;
  const Value batch_mean = reshape(mean(widen(x), axes), op.input(3).shape());
  const Value batch_variance = reshape(variance(widen(x), axes, 0, false), op.input(4).shape());
  const auto update = [&](Value running, Value current) {
    return to(widen(running) * momentum + current * (1 - momentum), running.dtype());
  };
  Values outputs = {reshape(normalize_batch(x, vector(1), vector(2), epsilon(op)), given.shape()),
                    update(float_input(op, 3), batch_mean),
                    update(float_input(op, 4), batch_variance)};
  if (op.opset() >= 14) return outputs;
  outputs.push_back(to(batch_mean, x.dtype()));
  outputs.push_back(to(rsqrt(batch_variance + epsilon(op)), x.dtype()));
  return outputs;
}
ONNX_OP(BatchNormalization, lower_batch_normalization);

Value lower_instance_normalization(Operation& op) {
  return instance_norm(float_input(op), float_input(op, 1), float_input(op, 2), epsilon(op));
}
ONNX_OP(InstanceNormalization, lower_instance_normalization);

// Before opset 21, the scale and the bias have an entry for each group, not for each channel.
Value lower_group_normalization(Operation& op) {
  const Value x = precise_input(op);
  require_rank_from(x, 2);
  const int64_t groups = op.integer("num_groups");
  if (groups < 1) fail("the number of groups must be positive, not ", groups);
  const auto per_channel = [&](size_t position) {
    const Value given = float_input(op, position);
    return op.opset() < 21 ? repeat_interleave(given, floor_div(x.size(1), groups), 0) : given;
  };
  return to(group_norm(x, groups, per_channel(1), per_channel(2), epsilon(op)),
            op.input(0).dtype());
}
ONNX_OP(GroupNormalization, lower_group_normalization);

// Where the norm is 0, so is the result.
Value lower_lp_normalization(Operation& op) {
  const int64_t order = op.integer("p", 2);
  if (order != 1 && order != 2) fail("p must be 1 or 2, not ", order);
  return in_float(float_input(op), [&](Value x) {
    const Value norm = vector_norm(x, order, {existing_axis(x, op.integer("axis", -1))}, true);
    return x / where(eq(norm, 0), infinity, norm);
  });
}
ONNX_OP(LpNormalization, lower_lp_normalization);

// Before opset 9 it is ONNX Runtime's own, with switches in place of the axes.
Value lower_mean_variance_normalization(Operation& op) {
  constexpr double kLeastDeviation = 1e-9;
  return in_float(float_input(op), [&](Value x) {
    const bool is_old = op.opset() < 9;
    const Ints axes =
        is_old && op.flag("across_channels") ? Ints{0, 1, 2, 3} : op.ints("axes", Ints{0, 2, 3});
    const Value centered = x - mean(x, axes, true);
    if (is_old && !op.flag("normalize_variance", true)) return centered;
    return centered / (sqrt(mean(square(centered), axes, true)) + kLeastDeviation);
  });
}
ONNX_OP(MeanVarianceNormalization, lower_mean_variance_normalization);

}  // namespace
}  // namespace tensmith::onnx
