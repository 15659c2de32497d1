#include "frontend/onnx/operators/windows.h"

#include <string>

#include "frontend/onnx/operands.h"
#include "frontend/onnx/operators/activations.h"
#include "ir/builder.h"
#include "ir/error.h"
#include "ops/detection.h"
#include "ops/ops.h"

namespace tensmith::onnx {
namespace {

using namespace ops;
using Geometry = prims::ConvolutionGeometry;

std::string auto_pad(Operation& op) {
  const std::string mode =
      op.choice("auto_pad", {"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER", ""});
  return mode.empty() ? "NOTSET" : mode;
}

Expr window_span(const Geometry& geometry, const Shape& kernel, int64_t axis) {
  return (kernel[axis] - 1) * geometry.dilations[axis] + 1;
}

// An odd unit of padding goes to the end for SAME_UPPER, and otherwise to the beginning.
Expr low_share(Operation& op, const Expr& total) {
  return auto_pad(op) == "SAME_UPPER" ? floor_div(total, 2) : ceil_div(total, 2);
}

Value lower_conv(Operation& op) {
  const Value x = float_input(op);
  const Geometry geometry = window_geometry(op, x, convolution_kernel(op, x, op.input(1)));
  return convolve(x, op.input(1), op.optional_input(2), geometry, op.integer("group", 1));
}
ONNX_OP(Conv, lower_conv);

Value lower_conv_transpose(Operation& op) {
  const Value x = op.input(0);
  const Shape kernel = convolution_kernel(op, x, op.input(1));
  Geometry geometry = stated_geometry(op, kernel.size());
  const Ints extra = window_attribute(op, "output_padding", kernel.size(), 0);
  // Some exporters put the batch and the channels in front.
  const size_t stated_count = op.ints("output_shape", Ints{}).size();
  const int64_t skipped = stated_count == kernel.size() + 2 ? 2 : 0;
  const Ints stated_sizes = window_attribute(op, "output_shape", kernel.size() + skipped, 0);
  for (int64_t axis = 0; axis < std::ssize(kernel); ++axis) {
    if (stated_count != 0 || keeps_size(op)) {
      const Expr strided = x.size(axis + 2) * geometry.strides[axis];
      const Expr whole =
          strided - geometry.strides[axis] + window_span(geometry, kernel, axis) + extra[axis];
      const Expr total = whole - (stated_count != 0 ? stated_sizes[skipped + axis] : strided);
      geometry.low[axis] = low_share(op, max(total, 0));
      geometry.high[axis] = total - geometry.low[axis];
    }
    geometry.high[axis] = geometry.high[axis] - extra[axis];
  }
  return convolve_transposed(x, op.input(1), op.optional_input(2), geometry,
                             op.integer("group", 1));
}
ONNX_OP(ConvTranspose, lower_conv_transpose);

Value lower_deform_conv(Operation& op) {
  const Value x = float_input(op);
  const Geometry geometry = stated_geometry(op, convolution_kernel(op, x, op.input(1)).size());
  return convolve_deformed(x, op.input(1), op.input(2), op.optional_input(4), op.optional_input(3),
                           geometry, op.integer("group", 1), op.integer("offset_group", 1));
}
ONNX_OP(DeformConv, lower_deform_conv);

Value fused_activation(Operation& op, Value x) {
  const std::string kind = op.choice("activation", {"", "Relu", "Tanh", "Sigmoid", "HardSwish",
                                                    "LeakyRelu", "Clip", "HardSigmoid"});
  op.ignore("activation_params");
  if (kind.empty()) return x;
  if (kind == "HardSwish") return hardswish(x);
  const auto parameter = [&](const std::string& name, std::optional<double> /*otherwise*/ = {}) {
    const std::vector<double> numbers = op.numbers("activation_params");
    const size_t count = kind == "LeakyRelu" ? 1 : 2;
    if (numbers.size() != count) {
      fail("activation_params must hold ", count, " values for ", kind, ", not ", numbers.size());
    }
    return numbers[name == "alpha" ? 0 : 1];
  };
  if (kind == "Clip") return hardtanh(x, parameter("alpha"), parameter("beta"));
  return activation_named(kind, parameter)(x);
}

// Input 3 is added before the activation.
Value lower_fused_conv(Operation& op) {
  Value sums = lower_conv(op);
  if (const OptionalValue addend = op.optional_input(3)) {
    sums = sums + conform(of_one_type({sums, *addend})[1], sums.shape(), "an input Z");
  }
  return in_float(sums, [&](Value x) { return fused_activation(op, x); });
}
ONNX_EXTENSION(FusedConv, lower_fused_conv);

}  // namespace

Ints window_attribute(Operation& op, const std::string& name, size_t count, int64_t least) {
  Ints values = op.ints(name, Ints{});
  if (values.empty()) values.assign(count, least);
  if (values.size() != count) fail(name, " must hold ", count, " values, not ", values.size());
  for (const int64_t value : values) {
    if (value < least || value > INT32_MAX)
      fail("the value ", value, " in ", name, " is out of range");
  }
  return values;
}

bool keeps_size(Operation& op) { return auto_pad(op).starts_with("SAME"); }

// Old exporters give both `auto_pad` and `pads`, of which runtimes read the first.
Geometry stated_geometry(Operation& op, size_t rank) {
  op.ignore("pads");
  const Exprs pads = auto_pad(op) == "NOTSET" ? to_exprs(window_attribute(op, "pads", 2 * rank, 0))
                                              : Exprs(2 * rank);
  const auto middle = pads.begin() + static_cast<int64_t>(rank);
  return {.strides = window_attribute(op, "strides", rank, 1),
          .dilations = window_attribute(op, "dilations", rank, 1),
          .low = {pads.begin(), middle},
          .high = {middle, pads.end()}};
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
  if (x.rank() < 3 || weight.rank() != x.rank()) {
    fail("cannot convolve ", to_string(x.type()), " with the weight ", to_string(weight.type()));
  }
  Shape kernel = sizes_between(weight, 2, weight.rank());
  if (!op.ints("kernel_shape", Ints{}).empty()) {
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

}  // namespace tensmith::onnx
