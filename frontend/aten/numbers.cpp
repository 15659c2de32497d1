#include "frontend/aten/numbers.h"

#include <absl/container/flat_hash_map.h>

#include <algorithm>
#include <cmath>
#include <functional>

#include "ir/builder.h"
#include "ir/error.h"

namespace tensmith::aten {
namespace {

using Numbers = std::vector<Number>;

constexpr int64_t kMaxExponent = 62;

bool is_real(const Number& x) {
  return std::holds_alternative<double>(x) || std::holds_alternative<Value>(x);
}

std::optional<double> constant_of(const Number& x) {
  if (const auto* real = std::get_if<double>(&x)) return *real;
  if (is_real(x) || !to_integer(x).is_constant()) return std::nullopt;
  return static_cast<double>(to_integer(x).constant());
}

Value real_tensor(Graph& graph, const Number& x) {
  return prims::convert(to_tensor(graph, x), DType::f64);
}

Number to_real(Graph& graph, const Number& x) {
  if (const auto constant = constant_of(x)) return *constant;
  return real_tensor(graph, x);
}

// A primitive on floats. `fold` computes it for constants.
Number real_unary(Graph& graph, const Number& x, Prim prim, double (*fold)(double)) {
  if (const auto constant = constant_of(x)) return fold(*constant);
  return prims::apply(prim, {real_tensor(graph, x)});
}

template <class Fold>
Number real_binary(Graph& graph, const Number& a, const Number& b, Prim prim, Fold fold) {
  const auto left = constant_of(a);
  const auto right = constant_of(b);
  if (!left || !right) {
    return item(prims::apply(prim, {real_tensor(graph, a), real_tensor(graph, b)}), {});
  }
  if constexpr (std::is_same_v<decltype(fold(0.0, 0.0)), bool>) {
    return Condition{fold(*left, *right) ? 1 : 0};
  } else {
    return fold(*left, *right);
  }
}

Number to_whole(Graph& graph, const Number& x, Prim prim, double (*fold)(double)) {
  if (!is_real(x)) return to_integer(x);
  const Number rounded = real_unary(graph, x, prim, fold);
  if (const auto constant = constant_of(rounded)) {
    if (!(std::abs(*constant) < 0x1p63)) fail("cannot convert ", *constant, " to an integer");
    return Expr(static_cast<int64_t>(*constant));
  }
  return item(prims::convert(std::get<Value>(rounded), DType::i64), {});
}

Expr divisor(Graph& graph, const Number& x) {
  Expr value = to_integer(x);
  prims::check(graph, 1 - is_equal(value, 0), "integer division by zero");
  return value;
}

Expr integer_power(const Expr& base, const Expr& exponent) {
  if (!exponent.is_constant() || exponent.constant() < 0 || exponent.constant() > kMaxExponent) {
    fail("cannot raise a size to the power ", to_string(exponent));
  }
  return product(Exprs(exponent.constant(), base));
}

Condition as_condition(const Number& x) {
  if (const auto* condition = std::get_if<Condition>(&x)) return *condition;
  fail("bitwise operators on symbolic numbers are supported only for booleans");
}

struct Function {
  size_t arity;
  std::function<Number(Graph&, const Numbers&)> call;
};

// One that has a form for integers and another for floats.
template <class OnIntegers, class Fold>
Function binary(OnIntegers on_integers, Prim prim, Fold fold) {
  return {2, [=](Graph& graph, const Numbers& x) -> Number {
            if (std::ranges::any_of(x, is_real)) return real_binary(graph, x[0], x[1], prim, fold);
            return on_integers(to_integer(x[0]), to_integer(x[1]));
          }};
}

Function swapped(Function function) {
  return {2, [call = std::move(function.call)](Graph& graph, const Numbers& x) {
            return call(graph, {x[1], x[0]});
          }};
}

Function rounding(Prim prim, double (*fold)(double)) {
  return {1, [=](Graph& graph, const Numbers& x) { return to_whole(graph, x[0], prim, fold); }};
}

using Table = absl::flat_hash_map<std::string, Function>;

void add_arithmetic(Table& table) {
  table["_operator.add"] = binary(std::plus(), Prim::add, std::plus());
  table["_operator.sub"] = binary(std::minus(), Prim::sub, std::minus());
  table["_operator.mul"] = binary(std::multiplies(), Prim::mul, std::multiplies());
  table["_operator.pow"] =
      binary(integer_power, Prim::pow, [](double a, double b) { return std::pow(a, b); });
  table["torch.sym_max"] =
      binary(max, Prim::maximum, [](double a, double b) { return std::max(a, b); });
  table["torch.sym_min"] =
      binary(min, Prim::minimum, [](double a, double b) { return std::min(a, b); });
  table["_operator.truediv"] = {2, [](Graph& graph, const Numbers& x) {
                                  return real_binary(graph, x[0], x[1], Prim::div, std::divides());
                                }};
  table["_operator.floordiv"] = {2, [](Graph& graph, const Numbers& x) {
                                   return floor_div(to_integer(x[0]), divisor(graph, x[1]));
                                 }};
  table["_operator.mod"] = {2, [](Graph& graph, const Numbers& x) {
                              return mod(to_integer(x[0]), divisor(graph, x[1]));
                            }};
  table["_operator.lshift"] = {2, [](Graph&, const Numbers& x) {
                                 return to_integer(x[0]) * integer_power(2, to_integer(x[1]));
                               }};
  table["_operator.rshift"] = {2, [](Graph&, const Numbers& x) {
                                 return floor_div(to_integer(x[0]),
                                                  integer_power(2, to_integer(x[1])));
                               }};
  table["_operator.pos"] = {1, [](Graph&, const Numbers& x) { return x[0]; }};
  table["_operator.neg"] = {1, [](Graph& graph, const Numbers& x) -> Number {
                              if (!is_real(x[0])) return -to_integer(x[0]);
                              return real_unary(graph, x[0], Prim::neg,
                                                [](double a) { return -a; });
                            }};
  for (const char* name : {"torch.sym_sqrt", "torch._sym_sqrt"}) {
    table[name] = {1, [](Graph& graph, const Numbers& x) {
                     return real_unary(graph, x[0], Prim::sqrt, std::sqrt);
                   }};
  }
}

void add_logic(Table& table) {
  table["_operator.eq"] =
      binary([](const Expr& a, const Expr& b) { return Condition{is_equal(a, b)}; }, Prim::eq,
             std::equal_to());
  table["_operator.ne"] =
      binary([](const Expr& a, const Expr& b) { return Condition{1 - is_equal(a, b)}; }, Prim::ne,
             std::not_equal_to());
  table["_operator.lt"] = binary(
      [](const Expr& a, const Expr& b) { return Condition{is_less(a, b)}; }, Prim::lt, std::less());
  table["_operator.le"] =
      binary([](const Expr& a, const Expr& b) { return Condition{1 - is_less(b, a)}; }, Prim::le,
             std::less_equal());
  Function greater = swapped(table.at("_operator.lt"));
  Function at_least = swapped(table.at("_operator.le"));
  table["_operator.gt"] = std::move(greater);
  table["_operator.ge"] = std::move(at_least);
  table["_operator.and_"] = {
      2, [](Graph&, const Numbers& x) {
        return Condition{min(as_condition(x[0]).holds, as_condition(x[1]).holds)};
      }};
  table["_operator.or_"] = {
      2, [](Graph&, const Numbers& x) {
        return Condition{max(as_condition(x[0]).holds, as_condition(x[1]).holds)};
      }};
  table["torch.sym_not"] = {
      1, [](Graph& graph, const Numbers& x) { return Condition{1 - truth(graph, x[0])}; }};
  table["torch.sym_ite"] = {
      3, [](Graph& graph, const Numbers& x) -> Number {
        const Expr condition = truth(graph, x[0]);
        if (is_real(x[1]) || is_real(x[2])) {
          return prims::apply(Prim::where, {to_tensor(graph, Condition{condition}),
                                            real_tensor(graph, x[1]), real_tensor(graph, x[2])});
        }
        const Expr chosen = select(condition, to_integer(x[1]), to_integer(x[2]));
        return std::holds_alternative<Condition>(x[1]) ? Number(Condition{chosen}) : Number(chosen);
      }};
}

const Table& functions() {
  static const Table table = [] {
    Table made;
    add_arithmetic(made);
    add_logic(made);
    made["torch.sym_float"] = {1,
                               [](Graph& graph, const Numbers& x) { return to_real(graph, x[0]); }};
    made["torch.sym_int"] = rounding(Prim::trunc, std::trunc);
    made["math.trunc"] = rounding(Prim::trunc, std::trunc);
    made["math.floor"] = rounding(Prim::floor, std::floor);
    made["math.ceil"] = rounding(Prim::ceil, std::ceil);
    return made;
  }();
  return table;
}

}  // namespace

bool is_number_function(std::string_view target) {
  return functions().contains(std::string(target));
}

Number call_number_function(Graph& graph, std::string_view target, const Numbers& operands) {
  const Function& function = functions().at(std::string(target));
  if (operands.size() != function.arity) {
    fail(target, " takes ", function.arity, " numbers, not ", operands.size());
  }
  return function.call(graph, operands);
}

Number item(Value tensor, Bounds bounds) {
  if (tensor.type().element_count() != Expr(1)) {
    prims::check(tensor.graph(), is_equal(tensor.type().element_count(), 1),
                 concat("cannot read ", to_string(tensor.type()), " as one number"));
  }
  if (is_complex(tensor.dtype()))
    fail("cannot read ", to_string(tensor.type()), " as a Python number");
  const Value scalar = prims::reshape(tensor, {});
  if (is_float(scalar.dtype())) return prims::convert(scalar, DType::f64);
  const Value integer = prims::convert(scalar, DType::i64);
  if (scalar.dtype() == DType::boolean) return Condition{prims::bind(integer, {0, 1})};
  return prims::bind(integer, bounds);
}

Expr to_integer(const Number& number) {
  if (const auto* condition = std::get_if<Condition>(&number)) return condition->holds;
  if (const auto* integer = std::get_if<Expr>(&number)) return *integer;
  fail("expected an integer, but got a float");
}

Expr truth(Graph& graph, const Number& number) {
  if (const auto* condition = std::get_if<Condition>(&number)) return condition->holds;
  return to_integer(call_number_function(graph, "_operator.ne", {number, Expr(0)}));
}

Value to_tensor(Graph& graph, const Number& number) {
  if (const auto* value = std::get_if<Value>(&number)) return *value;
  if (const auto* real = std::get_if<double>(&number)) {
    return prims::constant(graph, DType::f64, *real);
  }
  const DType dtype = std::holds_alternative<Condition>(number) ? DType::boolean : DType::i64;
  return prims::sizes(graph, dtype, {}, {to_integer(number)});
}

ops::Argument to_argument(Graph& graph, const Number& number) {
  if (const auto* integer = std::get_if<Expr>(&number)) return {*integer};
  if (const auto* real = std::get_if<double>(&number)) return {*real};
  if (const auto* condition = std::get_if<Condition>(&number);
      condition != nullptr && condition->holds.is_constant()) {
    return {condition->holds != Expr(0)};
  }
  return {to_tensor(graph, number)};
}

}  // namespace tensmith::aten
