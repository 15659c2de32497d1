// What the quantization operators share: reading scales and zero points, and spreading them.
#pragma once

#include <string_view>

#include "frontend/onnx/operation.h"
#include "ops/quantization.h"

namespace tensmith::onnx {

// An input of u8 or i8.
Value codes_input(Operation& op, size_t position);
Value scale_input(Operation& op, size_t position);
// An input of that type, or 0 if it is absent.
Value zero_point_input(Operation& op, size_t position, DType dtype);
// One scale, and in the next input one zero point, for codes of that type.
ops::Scaling tensor_scaling(Operation& op, size_t position, DType dtype);

// These make a scale or a zero point broadcast to x. One element serves all of x.
Value per_slice(Value factor, Value x, int64_t axis, std::string_view role);
Value per_block(Value factor, Value x, int64_t axis, int64_t block, std::string_view role);

// Input 1 or 2 of a DynamicQuantizeLSTM, as the floats that an LSTM takes.
Value dequantized_gate_weights(Operation& op, size_t position);

}  // namespace tensmith::onnx
