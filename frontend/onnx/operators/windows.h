// Convolutions, and the attributes that place their windows and those of pooling.
#pragma once

#include <optional>
#include <string>

#include "frontend/onnx/operation.h"
#include "ir/builder.h"

namespace tensmith::onnx {

// `count` values, each `least` unless the node gives them.
Ints window_attribute(Operation& op, const std::string& name, size_t count, int64_t least);
bool keeps_size(Operation& op);  // whether auto_pad is SAME_UPPER or SAME_LOWER

// As the attributes state it, for that many spatial axes. The padding of `auto_pad` is left out.
prims::ConvolutionGeometry stated_geometry(Operation& op, size_t rank);
// With the padding of `auto_pad`, for `x` as [N, C, spatial...].
prims::ConvolutionGeometry window_geometry(Operation& op, Value x, const Shape& kernel);

// The weight's spatial sizes, which `kernel_shape` may restate.
Shape convolution_kernel(Operation& op, Value x, Value weight);

// By the node's attributes, which are those of AveragePool.
Value average_pool(Operation& op, Value x);

}  // namespace tensmith::onnx
