// Activation functions, and softmax.
#include "frontend/onnx/operators/activations.h"

#include <absl/strings/ascii.h>

#include "frontend/onnx/operands.h"
#include "ir/builder.h"
#include "ir/error.h"
#include "ops/derivatives.h"
#include "ops/ops.h"

namespace tensmith::onnx {
namespace {

using namespace ops;

Value above(Value x, double bound) { return where(x > bound, x, 0); }

// The node's attributes are the coefficients.
Value activate(Operation& op, const std::string& name) {
  const auto attribute = [&](const std::string& coefficient, std::optional<double> otherwise) {
    return op.number(coefficient, otherwise);
  };
  return in_float(float_input(op), activation_named(name, attribute));
}
#define ONNX_ACTIVATION(name) ONNX_OP(name, [](Operation& op) { return activate(op, #name); })
ONNX_ACTIVATION(Affine);
ONNX_ACTIVATION(Elu);
ONNX_ACTIVATION(HardSigmoid);
ONNX_ACTIVATION(LeakyRelu);
ONNX_ACTIVATION(ScaledTanh);
ONNX_ACTIVATION(Sigmoid);
ONNX_ACTIVATION(Softplus);
ONNX_ACTIVATION(Softsign);

// A comparison takes the bound as the input's type rounds it, so the input is not widened.
ONNX_OP(ThresholdedRelu,
        [](Operation& op) { return above(float_input(op), op.number("alpha", 1)); });

ONNX_OP(Relu, [](Operation& op) { return relu(op.input(0)); });
ONNX_OP(HardSwish, [](Operation& op) { return hardswish(float_input(op)); });
ONNX_OP(Mish, [](Operation& op) { return mish(float_input(op)); });
ONNX_OP(Celu, [](Operation& op) { return celu(float_input(op), op.number("alpha", 1)); });

Value lower_selu(Operation& op) {
  return elu(float_input(op), op.number("alpha", 1.67326319217681884765625),
             op.number("gamma", 1.05070102214813232421875));
}
ONNX_OP(Selu, lower_selu);

// Before opset 7 a vector of slopes belongs to the channels. Other slopes broadcast.
Value lower_prelu(Operation& op) {
  const Value x = op.input(0);
  const Value slope = of_one_type({x, op.input(1)})[1];
  if (op.opset() < 7 && slope.rank() == 1 && x.rank() > 1) return prelu(x, slope);
  const Value scaled = x * broadcast_to(slope, x.shape());
  return with_derivative_of(where(x > 0, x, scaled), where(x < 0, scaled, x));
}
ONNX_OP(PRelu, lower_prelu);

Value lower_gelu(Operation& op) {
  return gelu(float_input(op), op.choice("approximate", {"none", "tanh"}));
}
ONNX_OP(Gelu, lower_gelu);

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
  if (op.opset() >= 13) return function(x, existing_axis(x, op.integer("axis", -1)), {});
  const int64_t axis = existing_axis(x, op.integer("axis", 1));
  return prims::reshape(function(flatten(x, axis), axis, {}), x.shape());
}
ONNX_OP(Softmax, lower_softmax<softmax>);
ONNX_OP(LogSoftmax, lower_softmax<log_softmax>);
ONNX_OP(Hardmax, lower_softmax<hardmax>);

}  // namespace

Activation activation_named(const std::string& name, CoefficientOf coefficient) {
  const std::string key = absl::AsciiStrToLower(name);
  if (key == "relu") return relu;
  if (key == "tanh") return ops::tanh;
  if (key == "sigmoid") return sigmoid;
  if (key == "softsign") return [](Value x) { return x / (1 + ops::abs(x)); };
  if (key == "softplus") return [](Value x) { return softplus(x); };
  const auto alpha = [&](std::optional<double> otherwise) {
    return coefficient("alpha", otherwise);
  };
  const auto beta = [&](std::optional<double> otherwise) { return coefficient("beta", otherwise); };
  if (key == "leakyrelu") return [a = alpha(0.01)](Value x) { return leaky_relu(x, a); };
  if (key == "elu") return [a = alpha(1)](Value x) { return elu(x, a); };
  if (key == "thresholdedrelu") return [a = alpha(1)](Value x) { return above(x, a); };
  if (key == "affine") return [a = alpha(1), b = beta(0)](Value x) { return x * a + b; };
  if (key == "scaledtanh") {
    return [a = alpha({}), b = beta({})](Value x) { return ops::tanh(x * b) * a; };
  }
  if (key == "hardsigmoid") {
    return [a = alpha(0.2), b = beta(0.5)](Value x) { return hardtanh(x * a + b, 0, 1); };
  }
  fail("the activation '", name, "' is not supported");
}

}  // namespace tensmith::onnx
