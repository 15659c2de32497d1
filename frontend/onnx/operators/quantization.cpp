// Between floats and codes, and ONNX Runtime's operators that do one step on the floats between.

#include "frontend/onnx/operators/quantization.h"

#include <algorithm>

#include "frontend/onnx/element_type.h"
#include "frontend/onnx/operands.h"
#include "frontend/onnx/operators/windows.h"
#include "ir/error.h"
#include "ops/narrow.h"
#include "ops/ops.h"
#include "ops/stored_codes.h"

namespace tensmith::onnx {

using namespace ops;

Value codes_input(Operation& op, size_t position) {
  const Value codes = op.input(position);
  if (codes.dtype() != DType::u8 && codes.dtype() != DType::i8) {
    fail("input ", position, " must be of u8 or i8, but is ", to_string(codes.type()));
  }
  return codes;
}

Value scale_input(Operation& op, size_t position) {
  return to(float_input(op, position), DType::f32);
}

Value zero_point_input(Operation& op, size_t position, DType dtype) {
  const Value zero =
      op.optional_input(position).value_or(prims::constant(op.graph(), dtype, int64_t{0}));
  if (zero.dtype() != dtype) {
    fail("the zero point must be of ", to_string(dtype), ", but is ", to_string(zero.type()));
  }
  return is_narrow(dtype) ? zero : plain_zero_points(zero);
}

Scaling tensor_scaling(Operation& op, size_t position, DType dtype) {
  return {as_scalar(scale_input(op, position), "the scale"),
          as_scalar(zero_point_input(op, position + 1, dtype), "the zero point")};
}

Value per_slice(Value factor, Value x, int64_t axis, std::string_view role) {
  if (factor.type().element_count() == 1) return prims::reshape(factor, {});
  axis = existing_axis(x, axis);
  return along_axis(conform(factor, {x.size(axis)}, role), axis, x.rank());
}

Value per_block(Value factor, Value x, int64_t axis, int64_t block, std::string_view role) {
  if (factor.type().element_count() == 1) return prims::reshape(factor, {});
  axis = existing_axis(x, axis);
  block = std::clamp<int64_t>(x.size(axis).bounds().high, 1, std::min(block, kFar));
  factor = conform(factor, with_size(x.shape(), axis, ceil_div(x.size(axis), block)), role);
  return prims::slice_axis(repeat_interleave(factor, block, axis), axis, 0, x.size(axis));
}

// The codes are [directions, inputs, gates], with a scale for each direction, or each gate too.
Value dequantized_gate_weights(Operation& op, size_t position) {
  const Value codes = codes_input(op, position);
  require_rank(codes, 3, "a weight");
  const auto spread = [&](Value factor, std::string_view role) {
    if (factor.rank() < 2) return per_slice(factor, codes, 0, role);
    return unsqueeze(conform(factor, {codes.size(0), codes.size(2)}, role), 1);
  };
  const size_t scale = 6 + (2 * position);
  const Scaling scaling = {spread(scale_input(op, scale), "scales"),
                           spread(zero_point_input(op, scale + 1, codes.dtype()), "zero points")};
  return transpose(dequantize(codes, scaling, DType::f32), 1, 2);
}

namespace {

bool holds_codes(DType dtype) {
  return is_narrow(dtype) ? dtype != DType::f8e8m0 : is_integer(dtype) && bit_width(dtype) <= 32;
}

DType stated_type(Operation& op, const std::string& name, DType otherwise) {
  const int64_t code = op.integer(name, 0);
  return code == 0 ? otherwise : element_type(code);
}

Value stated_zero_points(Operation& op, DType codes) {
  if (!holds_codes(codes)) fail(to_string(codes), " is not a quantized type");
  return zero_point_input(op, 2, codes);
}

// Of QuantizeLinear or DequantizeLinear.
Scaling stated_scaling(Operation& op, Value zero_points) {
  const int64_t axis = op.integer("axis", 1);
  const int64_t block = op.integer("block_size", 0);
  if (block < 0) fail("block_size must not be negative, but is ", block);
  const auto spread = [&](Value factor, std::string_view role) {
    return block == 0 ? per_slice(factor, op.input(0), axis, role)
                      : per_block(factor, op.input(0), axis, block, role);
  };
  // A narrow type is decoded once for each scale, not for each element.
  return {spread(widen_narrow(op.input(1)), "a scale"), spread(zero_points, "a zero point")};
}

Value lower_quantize_linear(Operation& op) {
  const OptionalValue zero = op.optional_input(2);
  const DType codes = stated_type(op, "output_dtype", zero ? zero->dtype() : DType::u8);
  const Scaling scaling = stated_scaling(op, stated_zero_points(op, codes));
  // Earlier opsets leave it open, and ONNX Runtime divides in f32.
  const DType usual = op.opset() < 23 ? DType::f32 : scaling.scale.dtype();
  const DType precision = stated_type(op, "precision", usual);
  const DType dtype = is_float(precision) ? precision : DType::f64;
  const Value ratio = to(op.input(0), dtype) / to(scaling.scale, dtype);
  return to_codes(widen(ratio), scaling.zero_point, op.flag("saturate", true));
}
ONNX_OP(QuantizeLinear, lower_quantize_linear);
ONNX_EXTENSION(QuantizeLinear, lower_quantize_linear);

Value lower_dequantize_linear(Operation& op) {
  const Scaling scaling =
      stated_scaling(op, plain_zero_points(stated_zero_points(op, op.input(0).dtype())));
  const DType dtype = stated_type(op, "output_dtype", scaling.scale.dtype());
  if (!is_float(dtype)) fail("cannot dequantize to ", to_string(dtype));
  return dequantize(op.input(0), scaling, dtype);
}
ONNX_OP(DequantizeLinear, lower_dequantize_linear);
ONNX_EXTENSION(DequantizeLinear, lower_dequantize_linear);

Values lower_dynamic_quantize_linear(Operation& op) {
  const Value x = float_input(op);
  const Scaling scaling = fit_scaling(x);
  return {quantize(x, scaling), scaling.scale, scaling.zero_point};
}
ONNX_OP(DynamicQuantizeLinear, lower_dynamic_quantize_linear);

// The codes at `position` are followed by their scale and zero point.
Value dequantized_input(Operation& op, size_t position) {
  const Value codes = codes_input(op, position);
  return dequantize(codes, tensor_scaling(op, position + 1, codes.dtype()), DType::f32);
}

// To the type of the codes that are input 0.
Value quantized_result(Operation& op, Value y, size_t scale_position) {
  return quantize(y, tensor_scaling(op, scale_position, op.input(0).dtype()));
}

ONNX_EXTENSION(QLinearAdd, [](Operation& op) {
  const Value a = dequantized_input(op, 0);
  return quantized_result(op, a + dequantized_input(op, 3), 6);
});
ONNX_EXTENSION(QLinearMul, [](Operation& op) {
  const Value a = dequantized_input(op, 0);
  return quantized_result(op, a * dequantized_input(op, 3), 6);
});
ONNX_EXTENSION(QLinearSigmoid, [](Operation& op) {
  return quantized_result(op, sigmoid(dequantized_input(op, 0)), 3);
});
ONNX_EXTENSION(QLinearLeakyRelu, [](Operation& op) {
  return quantized_result(op, leaky_relu(dequantized_input(op, 0), op.number("alpha", 0.01)), 3);
});

Value lower_quantized_softmax(Operation& op) {
  const Value x = dequantized_input(op, 0);
  const int64_t axis = existing_axis(x, op.integer("axis", -1));
  const Value rows = op.integer("opset") < 13 ? flatten(x, axis) : x;
  return quantized_result(op, prims::reshape(softmax(rows, axis), x.shape()), 3);
}
ONNX_EXTENSION(QLinearSoftmax, lower_quantized_softmax);

Value lower_quantized_where(Operation& op) {
  require_boolean(op.input(0));
  const Value then = dequantized_input(op, 1);
  const Value chosen = where(op.input(0), then, dequantized_input(op, 4));
  return quantize(chosen, tensor_scaling(op, 7, op.input(1).dtype()));
}
ONNX_EXTENSION(QLinearWhere, lower_quantized_where);

Value lower_quantized_concat(Operation& op) {
  const Scaling scaling = tensor_scaling(op, 0, op.input(2).dtype());
  const size_t count = op.inputs().size();
  Values parts;
  for (size_t position = 2; position < count; position += 3) {
    parts.push_back(quantize(dequantized_input(op, position), scaling));
  }
  return cat(parts, op.integer("axis"));
}
ONNX_EXTENSION(QLinearConcat, lower_quantized_concat);

Value pool_codes(Operation& op, absl::FunctionRef<Value(Value)> pool) {
  const Value x = dequantized_input(op, 0);
  require_rank_from(x, 3);
  const int64_t channels = op.flag("channels_last") ? -1 : 1;
  return quantized_result(op, movedim(pool(movedim(x, {channels}, {1})), {1}, {channels}), 3);
}
ONNX_EXTENSION(QLinearAveragePool, [](Operation& op) {
  return pool_codes(op, [&](Value x) { return average_pool(op, x); });
});
ONNX_EXTENSION(QLinearGlobalAveragePool, [](Operation& op) {
  return pool_codes(op, [](Value x) { return mean(x, axis_range(2, x.rank()), true); });
});

}  // namespace
}  // namespace tensmith::onnx
