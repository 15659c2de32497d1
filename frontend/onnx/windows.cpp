#include "frontend/onnx/windows.h"

#include <string>

#include "frontend/onnx/operands.h"
#include "ir/builder.h"
#include "ir/error.h"
#include "ops/ops.h"

namespace tensmith::onnx {

using namespace ops;
using Geometry = prims::ConvolutionGeometry;

// `count` values, each `least` unless the node gives them.
Ints window_attribute(Operation& op, const std::string& name, size_t count, int64_t least) {
  Ints values = op.ints(name, Ints(count, least));
  if (values.size() != count) fail(name, " must hold ", count, " values, not ", values.size());
  for (const int64_t value : values) {
    if (value < least || value > INT32_MAX)
      fail("the value ", value, " in ", name, " is out of range");
  }
  return values;
}

std::string auto_pad(Operation& op) {
  return op.choice("auto_pad", {"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"});
}

bool keeps_size(Operation& op) { return auto_pad(op).starts_with("SAME"); }

Geometry stated_geometry(Operation& op, size_t rank) {
  const Exprs pads = to_exprs(window_attribute(op, "pads", 2 * rank, 0));
  if (auto_pad(op) != "NOTSET" && pads != Exprs(2 * rank)) {
    fail("auto_pad and pads cannot be used together");
  }
  const auto middle = pads.begin() + static_cast<int64_t>(rank);
  return {.strides = window_attribute(op, "strides", rank, 1),
          .dilations = window_attribute(op, "dilations", rank, 1),
          .low = {pads.begin(), middle},
          .high = {middle, pads.end()}};
}

Expr window_span(const Geometry& geometry, const Shape& kernel, int64_t axis) {
  return (kernel[axis] - 1) * geometry.dilations[axis] + 1;
}

// An odd unit of padding goes to the end for SAME_UPPER, and otherwise to the beginning.
Expr low_share(Operation& op, const Expr& total) {
  return auto_pad(op) == "SAME_UPPER" ? floor_div(total, 2) : ceil_div(total, 2);
}

Geometry window_geometry(Operation& op, Value x, const Shape& kernel) {
  Geometry geometry = stated_geometry(op, kernel.size());
  if (!keeps_size(op)) return geometry;
  for (int64_t axis = 0; axis < std::ssize(kernel); ++axis) {
    // The last of ceil(size / stride) windows starts this far from the end.
    const Expr rest = mod(x.size(axis + 2) - 1, geometry.strides[axis]) + 1;
    const Expr total = max(window_span(geometry, kernel, axis) - rest, 0);
    geometry.low[axis] = low_share(op, total);
    geometry.high[axis] = total - geometry.low[axis];
  }
  return geometry;
}

Shape convolution_kernel(Operation& op, Value x, Value weight) {
  of_one_type({x, weight});
  if (x.rank() < 3 || weight.rank() != x.rank()) {
    fail("cannot convolve ", to_string(x.type()), " with the weight ", to_string(weight.type()));
  }
  Shape kernel = sizes_between(weight, 2, weight.rank());
  if (op.has("kernel_shape")) {
    const Shape stated = to_exprs(window_attribute(op, "kernel_shape", kernel.size(), 1));
    for (size_t axis = 0; axis < kernel.size(); ++axis) {
      require(op.graph(), is_equal(stated[axis], kernel[axis]), [&] {
        return concat("kernel_shape ", to_string(stated), " differs from that of the weight ",
                      to_string(weight.type()));
      });
    }
  }
  return kernel;
}

Value convolve(Operation& op, Value x, Value weight, const std::optional<Value>& bias) {
  const Geometry geometry = window_geometry(op, x, convolution_kernel(op, x, weight));
  return ops::convolve(x, weight, bias, geometry, op.integer("group", 1));
}

namespace {

Value lower_conv(Operation& op) {
  return convolve(op, float_input(op), op.input(1), op.optional_input(2));
}
ONNX_OP(Conv, lower_conv);

Value lower_conv_transpose(Operation& op) {
  const Value x = op.input(0);
  const Shape kernel = convolution_kernel(op, x, op.input(1));
  Geometry geometry = stated_geometry(op, kernel.size());
  const Ints extra = window_attribute(op, "output_padding", kernel.size(), 0);
  const Ints stated_sizes = window_attribute(op, "output_shape", kernel.size(), 0);
  for (int64_t axis = 0; axis < std::ssize(kernel); ++axis) {
    if (op.has("output_shape") || keeps_size(op)) {
      const Expr strided = x.size(axis + 2) * geometry.strides[axis];
      const Expr whole =
          strided - geometry.strides[axis] + window_span(geometry, kernel, axis) + extra[axis];
      const Expr total = whole - (op.has("output_shape") ? stated_sizes[axis] : strided);
      geometry.low[axis] = low_share(op, max(total, 0));
      geometry.high[axis] = total - geometry.low[axis];
    }
    geometry.high[axis] = geometry.high[axis] - extra[axis];
  }
  return convolve_transposed(x, op.input(1), op.optional_input(2), geometry,
                             op.integer("group", 1));
}
ONNX_OP(ConvTranspose, lower_conv_transpose);

PoolGeometry pool_geometry(Operation& op) {
  const Value x = op.input(0);
  require_rank_from(x, 3);
  if (!op.has("kernel_shape")) fail("the attribute 'kernel_shape' is required");
  const Ints kernel = window_attribute(op, "kernel_shape", x.rank() - 2, 1);
  const Geometry geometry = window_geometry(op, x, to_exprs(kernel));
  const bool ceil_mode = op.flag("ceil_mode");
  // ONNX's text and its shape inference disagree on this pair.
  if (ceil_mode && auto_pad(op) == "VALID") fail("ceil_mode with auto_pad=VALID is not supported");
  return {.kernel = kernel,
          .strides = geometry.strides,
          .dilations = geometry.dilations,
          .low = geometry.low,
          .high = geometry.high,
          .ceil_mode = ceil_mode && !keeps_size(op)};
}

Value lower_max_pool(Operation& op) {
  op.ignore("storage_order");  // of the indices
  return max_pool(op.input(0), pool_geometry(op));
}
ONNX_OP(MaxPool, lower_max_pool);

Value lower_average_pool(Operation& op) {
  return avg_pool(float_input(op), pool_geometry(op), op.flag("count_include_pad"));
}
ONNX_OP(AveragePool, lower_average_pool);

Ints spatial_axes(Operation& op) {
  require_rank_from(op.input(0), 3);
  return axis_range(2, op.input(0).rank());
}
ONNX_OP(GlobalAveragePool,
        [](Operation& op) { return mean(float_input(op), spatial_axes(op), true); });
ONNX_OP(GlobalMaxPool, [](Operation& op) { return amax(op.input(0), spatial_axes(op), true); });

}  // namespace
}  // namespace tensmith::onnx
