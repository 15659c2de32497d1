// Arithmetic, comparison, logic and casts.

#include <optional>

#include "frontend/onnx/element_type.h"
#include "frontend/onnx/operands.h"
#include "ir/error.h"
#include "ops/ops.h"

namespace tensmith::onnx {
namespace {

using namespace ops;
using Unary = Value (*)(Value);
using Binary = Value (*)(const Operand&, const Operand&);

template <Unary function>
Value unary(Operation& op) {
  return function(op.input(0));
}
ONNX_OP(Abs, unary<ops::abs>);
ONNX_OP(Neg, unary<neg>);
ONNX_OP(BitwiseNot, unary<bitwise_not>);
ONNX_OP(Identity, [](Operation& op) { return op.input(0); });

template <Unary function>
Value of_float(Operation& op) {
  return function(float_input(op));
}
ONNX_OP(Ceil, of_float<ops::ceil>);
ONNX_OP(Floor, of_float<ops::floor>);
ONNX_OP(Round, of_float<ops::round>);
ONNX_OP(Reciprocal, of_float<reciprocal>);
ONNX_OP(Sqrt, of_float<ops::sqrt>);
ONNX_OP(Exp, of_float<ops::exp>);
ONNX_OP(Log, of_float<ops::log>);
ONNX_OP(Sin, of_float<ops::sin>);
ONNX_OP(Cos, of_float<ops::cos>);
ONNX_OP(Tan, of_float<ops::tan>);
ONNX_OP(Sinh, of_float<ops::sinh>);
ONNX_OP(Cosh, of_float<ops::cosh>);
ONNX_OP(Tanh, of_float<ops::tanh>);
ONNX_OP(Erf, of_float<ops::erf>);
ONNX_OP(IsNaN, of_float<ops::isnan>);

// Unlike PyTorch's, it keeps a NaN.
Value lower_sign(Operation& op) {
  const Value x = op.input(0);
  return is_float(x.dtype()) ? where(ops::isnan(x), x, sign(x)) : sign(x);
}
ONNX_OP(Sign, lower_sign);

Value lower_is_inf(Operation& op) {
  const Value x = float_input(op);
  Value found = ops::isinf(x);
  if (!op.flag("detect_negative", true)) found = found & (x > 0);
  if (!op.flag("detect_positive", true)) found = found & (x < 0);
  return found;
}
ONNX_OP(IsInf, lower_is_inf);

Value plus(const Operand& a, const Operand& b) { return add(a, b); }
Value minus(const Operand& a, const Operand& b) { return sub(a, b); }

template <Binary function>
Value binary(Operation& op) {
  const Values operands = of_one_type({op.input(0), op.input(1)});
  return function(operands[0], operands[1]);
}
ONNX_OP(Add, binary<plus>);
ONNX_OP(Sub, binary<minus>);
ONNX_OP(Mul, binary<mul>);
ONNX_OP(Equal, binary<eq>);
ONNX_OP(Less, binary<lt>);
ONNX_OP(LessOrEqual, binary<le>);
ONNX_OP(Greater, binary<gt>);
ONNX_OP(GreaterOrEqual, binary<ge>);
ONNX_OP(BitwiseAnd, binary<bitwise_and>);
ONNX_OP(BitwiseOr, binary<bitwise_or>);
ONNX_OP(BitwiseXor, binary<bitwise_xor>);

Value lower_div(Operation& op) {
  return is_float(op.input(0).dtype()) ? binary<true_divide>(op) : binary<trunc_divide>(op);
}
ONNX_OP(Div, lower_div);

Value lower_mod(Operation& op) {
  return op.flag("fmod") ? binary<ops::fmod>(op) : binary<ops::remainder>(op);
}
ONNX_OP(Mod, lower_mod);

// The exponent has a type of its own. As a number, a small whole one turns into products.
Value lower_pow(Operation& op) {
  const Value base = op.input(0);
  const Value exponent = op.input(1);
  Operand power = exponent;
  if (exponent.type().element_count() == 1 && exponent.rank() <= base.rank()) {
    if (const std::optional<TensorData> data = constant_data(exponent)) {
      power = std::visit([](auto number) { return Operand(number); }, data->at(0));
    }
  }
  const bool is_mixed = !is_float(base.dtype()) && is_float(exponent.dtype());
  return to(ops::pow(is_mixed ? to(base, DType::f64) : base, power), base.dtype());
}
ONNX_OP(Pow, lower_pow);

template <Binary function>
Value variadic(Operation& op) {
  const Values operands = of_one_type(op.inputs());
  Value result = operands.front();
  for (size_t i = 1; i < operands.size(); ++i) result = function(result, operands[i]);
  return result;
}
ONNX_OP(Max, variadic<maximum>);
ONNX_OP(Min, variadic<minimum>);
ONNX_OP(Sum, variadic<plus>);

Value lower_mean(Operation& op) {
  float_input(op);
  return variadic<plus>(op) / op.inputs().size();
}
ONNX_OP(Mean, lower_mean);

template <Binary function>
Value logical(Operation& op) {
  require_boolean(op.input(0));
  return binary<function>(op);
}
ONNX_OP(And, logical<bitwise_and>);
ONNX_OP(Or, logical<bitwise_or>);
ONNX_OP(Xor, logical<bitwise_xor>);

Value lower_not(Operation& op) {
  require_boolean(op.input(0));
  return logical_not(op.input(0));
}
ONNX_OP(Not, lower_not);

Value lower_where(Operation& op) {
  require_boolean(op.input(0));
  const Values choices = of_one_type({op.input(1), op.input(2)});
  return where(op.input(0), choices[0], choices[1]);
}
ONNX_OP(Where, lower_where);

Value lower_clip(Operation& op) {
  const Value x = op.opset() < 11 ? float_input(op) : op.input(0);
  const auto bound = [&](const std::string& name, size_t position) -> std::optional<Operand> {
    if (op.opset() < 11)
      return op.has(name) ? std::optional<Operand>(op.number(name)) : std::nullopt;
    const OptionalValue value = op.optional_input(position);
    if (!value) return std::nullopt;
    return as_scalar(of_one_type({x, *value})[1], name);
  };
  const std::optional<Operand> low = bound("min", 1);
  const std::optional<Operand> high = bound("max", 2);
  return low || high ? clamp_strictly(x, low, high) : x;
}
ONNX_OP(Clip, lower_clip);

Value cast(Operation& op, DType dtype) {
  // Both concern only the 8-bit floats.
  op.ignore("saturate");
  op.ignore("round_mode");
  return to(op.input(0), dtype);
}
ONNX_OP(Cast, [](Operation& op) { return cast(op, element_type(op.integer("to"))); });
ONNX_OP(CastLike, [](Operation& op) { return cast(op, op.input(1).dtype()); });

Values lower_dropout(Operation& op) {
  const Value x = op.input(0);
  op.ignore("seed");  // the instance has the seed
  const DType mask_type = op.opset() < 10 ? x.dtype() : DType::boolean;
  const double default_ratio = op.number("ratio", 0.5);
  const OptionalValue given_ratio = op.optional_input(1);
  const Value training =
      op.optional_input(2).value_or(full(op.graph(), {}, op.opset() < 7 && !op.flag("is_test")));
  if (known_truth(training) == false) return {x, full_like(x, 1, mask_type)};

  require_float(x, "drop out elements of");
  require_boolean(training);
  Value ratio = given_ratio.value_or(full(op.graph(), {}, default_ratio));
  ratio = where(as_scalar(training, "the training mode"), widen(as_scalar(ratio, "the ratio")), 0);
  if (const Value is_valid = (ratio >= 0) & (ratio < 1); known_truth(is_valid) != true) {
    require_all(is_valid, [] { return "the ratio of a dropout must be in [0, 1)"; });
  }
  const Value mask = dropout_mask(op.graph(), x.shape(), ratio);
  return {apply_dropout(x, mask, ratio), to(mask, mask_type)};
}
ONNX_OP(Dropout, lower_dropout);

}  // namespace
}  // namespace tensmith::onnx
