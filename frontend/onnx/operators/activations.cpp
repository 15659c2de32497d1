// Activation functions, and softmax.

#include "frontend/onnx/operands.h"
#include "ir/builder.h"
#include "ops/derivatives.h"
#include "ops/ops.h"

namespace tensmith::onnx {
namespace {

using namespace ops;

ONNX_OP(Relu, [](Operation& op) { return relu(op.input(0)); });
ONNX_OP(Sigmoid, [](Operation& op) { return sigmoid(float_input(op)); });
ONNX_OP(HardSwish, [](Operation& op) { return hardswish(float_input(op)); });
ONNX_OP(Softplus, [](Operation& op) { return softplus(float_input(op)); });
ONNX_OP(Mish, [](Operation& op) { return mish(float_input(op)); });
ONNX_OP(Elu, [](Operation& op) { return elu(float_input(op), op.number("alpha", 1)); });
ONNX_OP(Celu, [](Operation& op) { return celu(float_input(op), op.number("alpha", 1)); });

Value lower_selu(Operation& op) {
  return elu(float_input(op), op.number("alpha", 1.67326319217681884765625),
             op.number("gamma", 1.05070102214813232421875));
}
ONNX_OP(Selu, lower_selu);

Value lower_leaky_relu(Operation& op) {
  return leaky_relu(float_input(op), op.number("alpha", 0.01));
}
ONNX_OP(LeakyRelu, lower_leaky_relu);

// Before opset 7 a vector of slopes belongs to the channels. Other slopes broadcast.
Value lower_prelu(Operation& op) {
  const Value x = op.input(0);
  const Value slope = of_one_type({x, op.input(1)})[1];
  if (op.opset() < 7 && slope.rank() == 1 && x.rank() > 1) return prelu(x, slope);
  const Value scaled = x * broadcast_to(slope, x.shape());
  return with_derivative_of(where(x > 0, x, scaled), where(x < 0, scaled, x));
}
ONNX_OP(PRelu, lower_prelu);

Value lower_thresholded_relu(Operation& op) {
  const Value x = float_input(op);
  return where(x > op.number("alpha", 1), x, 0);
}
ONNX_OP(ThresholdedRelu, lower_thresholded_relu);

Value lower_gelu(Operation& op) {
  return gelu(float_input(op), op.choice("approximate", {"none", "tanh"}));
}
ONNX_OP(Gelu, lower_gelu);

Value lower_hard_sigmoid(Operation& op) {
  return in_float(float_input(op), [&](Value x) {
    return hardtanh(x * op.number("alpha", 0.2) + op.number("beta", 0.5), 0, 1);
  });
}
ONNX_OP(HardSigmoid, lower_hard_sigmoid);

Value lower_softsign(Operation& op) {
  return in_float(float_input(op), [](Value x) { return x / (1 + ops::abs(x)); });
}
ONNX_OP(Softsign, lower_softsign);

Value lower_swish(Operation& op) {
  return in_float(float_input(op), [&](Value x) { return x * sigmoid(x * op.number("alpha", 1)); });
}
ONNX_OP(Swish, lower_swish);

Value lower_shrink(Operation& op) {
  const Value given = op.input(0);
  const Value x = is_float(given.dtype()) ? widen(given) : to(given, DType::f64);
  const double limit = op.number("lambd", 0.5);
  const double bias = op.number("bias", 0);
  return to(where(x < -limit, x + bias, where(x > limit, x - bias, 0)), given.dtype());
}
ONNX_OP(Shrink, lower_shrink);

// 1 at the first maximum. Unlike an argmax, it takes an empty axis.
Value hardmax(Value x, int64_t axis, OptionalDType /*dtype*/) {
  const Value positions = prims::positions(x.graph(), x.shape(), axis);
  const Value is_greatest = eq(x, prims::reduce(Prim::amax, x, {axis})) | ops::isnan(x);
  const Value first = prims::reduce(Prim::amin, where(is_greatest, positions, kFar), {axis});
  return to(eq(positions, first), x.dtype());
}

// Before opset 13, the axis and all that follow it count as one.
template <Value (*function)(Value, int64_t, OptionalDType)>
Value lower_softmax(Operation& op) {
  const Value x = float_input(op);
  if (op.opset() >= 13) return function(x, checked_axis(op.integer("axis", -1), x.rank()), {});
  const int64_t axis = checked_axis(op.integer("axis", 1), x.rank());
  return prims::reshape(function(flatten(x, axis), axis, {}), x.shape());
}
ONNX_OP(Softmax, lower_softmax<softmax>);
ONNX_OP(LogSoftmax, lower_softmax<log_softmax>);
ONNX_OP(Hardmax, lower_softmax<hardmax>);

}  // namespace
}  // namespace tensmith::onnx
