// Identities of elementwise nodes. x + 0 and x * 0 are not among them for floats: they change -0,
// NaN or infinity.
#include <cmath>
#include <limits>

#include "ir/builder.h"
#include "ir/known_values.h"
#include "passes/simplify/rules.h"

namespace tensmith::rules {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

bool is_wide_float(DType dtype) { return dtype == DType::f32 || dtype == DType::f64; }

// A commutative node, with the operand to recognise on the right.
Simpler with_right_operand(Prim prim, Value x, Value right) {
  const bool real = is_float(x.dtype());
  const bool all_bits = is_splat_of(right, x.dtype() == DType::boolean ? 1 : -1);
  switch (prim) {
    case Prim::add:
      if (is_splat_of(right, -0.0)) return x;
      break;
    case Prim::mul:
      if (is_splat_of(right, 1)) return x;
      if (!real && is_splat_of(right, 0)) return right;
      break;
    case Prim::maximum:
      if (x == right || is_splat_of(right, -kInfinity)) return x;
      break;
    case Prim::minimum:
      if (x == right || is_splat_of(right, kInfinity)) return x;
      break;
    case Prim::bitwise_and:
      if (x == right || all_bits) return x;
      if (is_splat_of(right, 0)) return right;
      break;
    case Prim::bitwise_or:
      if (x == right || is_splat_of(right, 0)) return x;
      if (all_bits) return right;
      break;
    case Prim::bitwise_xor:
      if (is_splat_of(right, 0)) return x;
      break;
    default:
      break;
  }
  return std::nullopt;
}

// Comparing a boolean with a constant gives the boolean or its negation.
Simpler compare_boolean(Context& context, Prim prim, Value x, Value right) {
  if (x.dtype() != DType::boolean || !splat_value(right)) return std::nullopt;
  return is_splat_of(right, prim == Prim::eq ? 1 : 0) ? x : emit(context, Prim::bitwise_not, {x});
}

Simpler divide(Context& context, Value x, Value divisor) {
  if (is_splat_of(divisor, 1)) return x;
  const auto element = splat_value(divisor);
  if (!element || !is_wide_float(x.dtype())) return std::nullopt;
  const double value = std::get<double>(*element);
  if (!std::isnormal(value)) return std::nullopt;
  const double reciprocal = 1 / value;
  const bool single = x.dtype() == DType::f32;
  const double magnitude = std::abs(reciprocal);
  const bool normal = single ? std::numeric_limits<float>::min() <= magnitude &&
                                   magnitude <= std::numeric_limits<float>::max()
                             : std::isnormal(reciprocal);
  int exponent = 0;
  const bool power_of_two = std::abs(std::frexp(value, &exponent)) == 0.5;
  if (!normal || (!power_of_two && (!single || context.exact))) return std::nullopt;
  return emit(context, Prim::mul, {x, prims::full_like(x, reciprocal)});
}

Simpler power(Context& context, Value x, Value exponent) {
  auto number = [&](double value) { return prims::full_like(x, value); };
  if (is_splat_of(exponent, 1)) return x;
  if (is_splat_of(exponent, 0)) return number(1);
  if (is_splat_of(exponent, 2)) return emit(context, Prim::mul, {x, x});
  if (is_splat_of(exponent, -1)) return emit(context, Prim::div, {number(1), x});
  if (is_splat_of(exponent, 3) && is_wide_float(x.dtype())) {
    context.shared.insert(x);
    return emit(context, Prim::mul, {emit(context, Prim::mul, {x, x}), x});
  }
  if (is_splat_of(exponent, 0.5)) {
    // Unlike the square root, the power takes -0 to +0 and -infinity to +infinity.
    context.shared.insert(x);
    const Value root = emit(context, Prim::abs, {emit(context, Prim::sqrt, {x})});
    const Value lowest = emit(context, Prim::eq, {x, number(-kInfinity)});
    return emit(context, Prim::where, {lowest, number(kInfinity), root});
  }
  return std::nullopt;
}

Simpler choose(Context& context, Value condition, Value then, Value otherwise) {
  if (then == otherwise || is_splat_of(condition, 1)) return then;
  if (is_splat_of(condition, 0)) return otherwise;
  if (condition.node->prim == Prim::bitwise_not) {
    return emit(context, Prim::where, {condition.node->operands[0], otherwise, then});
  }
  if (then.dtype() != DType::boolean) return std::nullopt;
  if (is_splat_of(then, 1)) return emit(context, Prim::bitwise_or, {condition, otherwise});
  if (is_splat_of(otherwise, 0)) return emit(context, Prim::bitwise_and, {condition, then});
  return std::nullopt;
}

// A 16-bit float never counts: it may be held unrounded, and a cast back to it must round.
bool is_lossless(DType from, DType to) {
  if (from == DType::boolean) return true;
  if (is_float(from)) return from == DType::f32 && to == DType::f64;
  if (is_wide_float(to)) return bit_width(from) < bit_width(to);
  return is_integer(to) && bit_width(from) < bit_width(to) && (is_signed(to) || !is_signed(from));
}

Simpler convert(Context& context, Value x, const Attributes& attributes) {
  if (x.node->prim != Prim::convert) return std::nullopt;
  const Value source = x.node->operands[0];
  if (!is_lossless(source.dtype(), x.dtype())) return std::nullopt;
  if (source.dtype() == attributes.dtype("dtype")) return source;
  return emit(context, Prim::convert, {source}, attributes);
}

// An index computation whose bounds make it a constant, or one of its own operands.
Simpler by_formula(Context& context, Prim prim, const Values& operands) {
  const auto formula = context.formulas.of(prim, operands);
  if (!formula) return std::nullopt;
  const bool compares =
      prim == Prim::eq || prim == Prim::ne || prim == Prim::lt || prim == Prim::le;
  const Type type{compares ? DType::boolean : operands.back().dtype(), operands[0].shape()};
  if (formula->is_constant()) return prims::full(operands[0].graph(), type, formula->constant());
  for (const Value operand : operands) {
    if (operand.type() == type && context.formulas.of(operand) == formula) return operand;
  }
  return std::nullopt;
}

Simpler commutative(Context& context, Prim prim, Value a, Value b) {
  if (splat_value(a)) std::swap(a, b);
  if (prim == Prim::eq || prim == Prim::ne) return compare_boolean(context, prim, a, b);
  return with_right_operand(prim, a, b);
}

}  // namespace

Simpler algebra(Context& context, Prim prim, const Values& operands, const Attributes& attributes) {
  const Value x = operands[0];
  if (prim == Prim::convert) return convert(context, x, attributes);
  if (const auto simpler = by_formula(context, prim, operands)) return simpler;
  if (has_trait(prim, trait::commutative)) return commutative(context, prim, x, operands[1]);
  switch (prim) {
    case Prim::neg:
    case Prim::bitwise_not:
      if (x.node->prim == prim) return x.node->operands[0];
      return std::nullopt;
    case Prim::sub:
      if (is_splat_of(operands[1], 0)) return x;
      return std::nullopt;
    case Prim::div:
      return divide(context, x, operands[1]);
    case Prim::pow:
      return power(context, x, operands[1]);
    case Prim::where:
      return choose(context, x, operands[1], operands[2]);
    default:
      return std::nullopt;
  }
}

}  // namespace tensmith::rules
