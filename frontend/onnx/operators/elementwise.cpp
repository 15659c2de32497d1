// Arithmetic, comparison, logic and casts.

#include <algorithm>
#include <limits>
#include <optional>
#include <string>
#include <vector>

#include "frontend/onnx/broadcasting.h"
#include "frontend/onnx/element_type.h"
#include "frontend/onnx/operands.h"
#include "frontend/onnx/size_arithmetic.h"
#include "ir/builder.h"
#include "ir/error.h"
#include "ops/inverse_functions.h"
#include "ops/narrow.h"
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
ONNX_OP(Asin, of_float<ops::asin>);
ONNX_OP(Acos, of_float<ops::acos>);
ONNX_OP(Atan, of_float<ops::atan>);
ONNX_OP(Asinh, of_float<ops::asinh>);
ONNX_OP(Acosh, of_float<ops::acosh>);
ONNX_OP(Atanh, of_float<ops::atanh>);
ONNX_OP(Erf, [](Operation& op) { return to(ops::erf(op.input(0)), op.input(0).dtype()); });

Value tested_floats(Operation& op) {
  return is_narrow_float(op.input(0).dtype()) ? widen_narrow(op.input(0)) : float_input(op);
}
ONNX_OP(IsNaN, [](Operation& op) { return ops::isnan(tested_floats(op)); });

// Unlike PyTorch's, it keeps a NaN.
Value lower_sign(Operation& op) {
  const Value x = op.input(0);
  return is_float(x.dtype()) ? where(ops::isnan(x), x, sign(x)) : sign(x);
}
ONNX_OP(Sign, lower_sign);

Value lower_is_inf(Operation& op) {
  const Value x = tested_floats(op);
  Value found = ops::isinf(x);
  if (!op.flag("detect_negative", true)) found = found & (x > 0);
  if (!op.flag("detect_positive", true)) found = found & (x < 0);
  return found;
}
ONNX_OP(IsInf, lower_is_inf);

Value plus(const Operand& a, const Operand& b) { return add(a, b); }
Value minus(const Operand& a, const Operand& b) { return sub(a, b); }

// Before opset 7, the second operand's axes may start at `axis` of the first.
Values operand_pair(Operation& op) {
  const Value a = op.input(0);
  Value b = op.input(1);
  if (op.opset() < 7) {
    if (op.integer("broadcast", 0) != 0 && op.has("axis") && b.type().element_count() != 1) {
      const int64_t trailing = a.rank() - existing_axis(a, op.integer("axis")) - b.rank();
      if (trailing < 0) {
        fail(to_string(b.type()), " does not fit ", to_string(a.type()), " from that axis on");
      }
      b = prims::reshape(b, join(b.shape(), Shape(trailing, 1)));
    }
    op.ignore("axis");
  }
  return with_chosen_sizes_stretched({a, b});
}

template <Binary function>
Value binary(Operation& op) {
  const Values operands = of_one_type(operand_pair(op));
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

Value lower_bit_shift(Operation& op) {
  const Values operands = broadcast_tensors(of_one_type(operand_pair(op)));
  if (!op.has("direction")) fail("the attribute 'direction' is required");
  const bool left = op.choice("direction", {"LEFT", "RIGHT"}) == "LEFT";
  return prims::apply(left ? Prim::shift_left : Prim::shift_right, operands);
}
ONNX_OP(BitShift, lower_bit_shift);

// The exponent has a type of its own. As a number, a small whole one turns into products.
Value lower_pow(Operation& op) {
  const Values operands = operand_pair(op);
  Value base = widen(operands[0]);
  Value exponent = operands[1];
  if (!is_float(base.dtype())) {
    base = to(base, is_float(exponent.dtype()) ? DType::f64 : DType::i64);
    exponent = to(exponent, base.dtype());
  }
  Operand power = exponent;
  if (exponent.type().element_count() == 1 && exponent.rank() <= base.rank()) {
    if (const std::optional<TensorData> data = constant_data(exponent)) {
      const Scalar number = std::visit([](auto element) { return Scalar(element); }, data->at(0));
      if (is_float(base.dtype()) || number.number() >= 0) power = number;
    }
  }
  return to(ops::pow(base, power), operands[0].dtype());
}
ONNX_OP(Pow, lower_pow);

template <Binary function>
Value variadic(Operation& op) {
  const Values operands = with_chosen_sizes_stretched(of_one_type(op.inputs()));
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
  of_one_type({op.input(1), op.input(2)});
  const Values operands = with_chosen_sizes_stretched({op.input(0), op.input(1), op.input(2)});
  return where(operands[0], operands[1], operands[2]);
}
ONNX_OP(Where, lower_where);

// A missing bound is the type's last finite value.
Value lower_clip(Operation& op) {
  const Value x = op.opset() < 11 ? float_input(op) : op.input(0);
  const auto bound = [&](const std::string& name, size_t position,
                         double side) -> std::optional<Operand> {
    if (op.opset() < 11) {
      if (op.has(name)) return op.number(name);
    } else if (const OptionalValue value = op.optional_input(position)) {
      return as_scalar(of_one_type({x, *value})[1], name);
    }
    if (!is_float(x.dtype())) return std::nullopt;
    return side * largest_finite(x.dtype());
  };
  const std::optional<Operand> low = bound("min", 1, -1);
  const std::optional<Operand> high = bound("max", 2, 1);
  return low || high ? clamp_strictly(x, low, high) : x;
}
ONNX_OP(Clip, lower_clip);

Value lower_cast(Operation& op, DType dtype) {
  const std::string mode = op.choice("round_mode", {"up", "down", "nearest"});
  Narrowing narrowing = {.saturate = op.flag("saturate", true)};
  if (mode == "down") narrowing.direction = Narrowing::Direction::down;
  if (mode == "nearest") narrowing.direction = Narrowing::Direction::nearest;
  return resolved(cast(op.input(0), dtype, narrowing));
}

// Before opset 6, a type is given by its name. These are in the order of their numbers.
DType cast_target(Operation& op) {
  if (op.opset() >= 6) return element_type(op.integer("to"));
  const std::vector<std::string> names = {"FLOAT",  "UINT8",  "INT8",   "UINT16", "INT16",
                                          "INT32",  "INT64",  "STRING", "BOOL",   "FLOAT16",
                                          "DOUBLE", "UINT32", "UINT64"};
  return element_type(std::ranges::find(names, op.choice("to", names)) - names.begin() + 1);
}
ONNX_OP(Cast, [](Operation& op) { return lower_cast(op, cast_target(op)); });
ONNX_OP(CastLike, [](Operation& op) { return lower_cast(op, op.input(1).dtype()); });

// A boolean is a byte that holds 0 or 1.
Value lower_bit_cast(Operation& op) {
  const auto stored = [](DType dtype) { return dtype == DType::boolean ? DType::u8 : dtype; };
  const Value x = op.input(0);
  const DType dtype = element_type(op.integer("to"));
  if (dtype == x.dtype()) return x;
  return to(prims::bitcast(to(x, stored(x.dtype())), stored(dtype)), dtype);
}
ONNX_OP(BitCast, lower_bit_cast);

}  // namespace
}  // namespace tensmith::onnx
