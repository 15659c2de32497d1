#include "ops/registry.h"

#include <algorithm>
#include <map>
#include <utility>

#include "ir/error.h"
#include "ops/registration.h"

namespace tensmith::ops {
namespace {

// Schemas are parsed on first use, so that loading the library costs little and cannot throw.
struct Pending {
  const char* schema;
  void (*function)();
  decltype(Operator::invoke) invoke;
  size_t arity;
  bool gives_one_tensor;
};

std::vector<Pending>& pending() {
  static std::vector<Pending> list;
  return list;
}

using Table = std::map<std::string, Operator, std::less<>>;

Table build_table() {
  Table table;
  for (const Pending& entry : pending()) {
    Schema schema = Schema::parse(entry.schema);
    std::string target = schema.target();
    size_t hints = std::ranges::count_if(schema.parameters, &Parameter::is_hint);
    if (schema.parameters.size() - hints != entry.arity) {
      bug("the function of ", target, " does not match its schema");
    }
    Operator parsed{std::move(schema), entry.function, entry.invoke, entry.gives_one_tensor};
    if (!table.emplace(target, std::move(parsed)).second) bug(target, " is registered twice");
  }
  return table;
}

const Table& table() {
  static const Table operators = build_table();
  return operators;
}

// Each `read` tells whether the argument was of a fitting kind.

template <class T>
bool read_exactly(const Argument& argument, T& result) {
  const T* held = std::get_if<T>(&argument.value);
  if (held != nullptr) result = *held;
  return held != nullptr;
}

bool read(const Argument& argument, Value& result) { return read_exactly(argument, result); }
bool read(const Argument& argument, DType& result) { return read_exactly(argument, result); }
bool read(const Argument& argument, std::string& result) { return read_exactly(argument, result); }

bool read(const Argument& argument, Expr& result) {
  bool flag = false;
  if (!read_exactly(argument, flag)) return read_exactly(argument, result);
  result = flag ? 1 : 0;
  return true;
}

template <class Number>
  requires std::is_arithmetic_v<Number>
bool read(const Argument& argument, Number& result) {
  if constexpr (std::is_same_v<Number, double>) {
    if (read_exactly(argument, result)) return true;
  }
  Expr integer;
  if (!read(argument, integer) || !integer.is_constant()) return false;
  result = static_cast<Number>(integer.constant());
  return true;
}

template <class Either>
  requires std::is_same_v<Either, Scalar> || std::is_same_v<Either, Operand>
bool read(const Argument& argument, Either& result) {
  return std::visit(
      [&]<class Held>(const Held& held) {
        constexpr bool fits = std::is_convertible_v<Held, Either>;
        if constexpr (fits) result = held;
        return fits;
      },
      argument.value);
}

template <class T>
T blank() {
  if constexpr (std::is_default_constructible_v<T>) {
    return T();
  } else {
    return T(0);
  }
}

bool is_none(const Argument& argument) {
  return std::holds_alternative<std::monostate>(argument.value);
}

template <class T>
bool read(const Argument& argument, std::vector<T>& result);

template <class T>
bool read(const Argument& argument, std::optional<T>& result) {
  return is_none(argument) || read(argument, result.emplace(blank<T>()));
}

template <class T>
bool read(const Argument& argument, std::vector<T>& result) {
  const auto* list = std::get_if<Argument::List>(&argument.value);
  if (list == nullptr) return is_none(argument) || read(argument, result.emplace_back());
  return std::ranges::all_of(
      *list, [&](const Argument& element) { return read(element, result.emplace_back()); });
}

std::string describe(const Argument& argument) {
  struct Visitor {
    std::string operator()(std::monostate /*none*/) const { return "None"; }
    std::string operator()(Value value) const { return "a tensor " + to_string(value.type()); }
    std::string operator()(bool flag) const { return flag ? "True" : "False"; }
    std::string operator()(double number) const { return concat("the float ", number); }
    std::string operator()(std::complex<double> number) const {
      return concat("the complex number (", number.real(), ", ", number.imag(), ")");
    }
    std::string operator()(const std::string& text) const { return concat("'", text, "'"); }
    std::string operator()(DType dtype) const { return to_string(dtype); }
    std::string operator()(const Expr& integer) const {
      return (integer.is_constant() ? "" : "the run-time size ") + to_string(integer);
    }
    std::string operator()(const Argument::List& list) const {
      std::string text;
      for (const Argument& element : list) text += (text.empty() ? "" : ", ") + describe(element);
      return concat("[", text, "]");
    }
  };
  return std::visit(Visitor(), argument.value);
}

}  // namespace

Call::Call(Graph& graph, const Schema& schema, Arguments arguments) : graph_(&graph) {
  for (size_t i = 0; i < arguments.size(); ++i) {
    if (schema.parameters[i].is_hint()) continue;
    parameters_.push_back(&schema.parameters[i]);
    arguments_.push_back(std::move(arguments[i]));
  }
}

template <class T>
T Call::get(size_t position) const {
  T result = blank<T>();
  if (!read(arguments_[position], result)) {
    const Parameter& parameter = *parameters_[position];
    fail("cannot take ", describe(arguments_[position]), " as the argument '", parameter.name,
         "', of type ", parameter.type);
  }
  return result;
}

// NOLINTBEGIN(bugprone-macro-parentheses)
#define ARGUMENT_TYPE(T)              \
  template T Call::get(size_t) const; \
  template std::optional<T> Call::get(size_t) const
// NOLINTEND(bugprone-macro-parentheses)
ARGUMENT_TYPE(Value);
ARGUMENT_TYPE(Scalar);
ARGUMENT_TYPE(Operand);
ARGUMENT_TYPE(bool);
ARGUMENT_TYPE(int64_t);
ARGUMENT_TYPE(Expr);
ARGUMENT_TYPE(double);
ARGUMENT_TYPE(std::string);
ARGUMENT_TYPE(DType);
ARGUMENT_TYPE(Ints);
ARGUMENT_TYPE(Exprs);
ARGUMENT_TYPE(Values);
ARGUMENT_TYPE(std::vector<double>);
ARGUMENT_TYPE(std::vector<OptionalValue>);

void Registration::record(void (*function)(), decltype(Operator::invoke) invoke, size_t arity,
                          bool gives_one_tensor, std::initializer_list<const char*> schemas) {
  for (const char* schema : schemas) {
    pending().push_back({schema, function, invoke, arity, gives_one_tensor});
  }
}

Values Operator::call(Graph& graph, Arguments positional, const Keywords& keywords) const {
  Call bound(graph, schema, schema.bind(std::move(positional), keywords));
  return invoke(function, bound);
}

const Operator* find_operator(std::string_view target) {
  auto found = table().find(target);
  return found == table().end() ? nullptr : &found->second;
}

std::vector<const Operator*> all_operators() {
  std::vector<const Operator*> operators;
  for (const auto& [target, entry] : table()) operators.push_back(&entry);
  return operators;
}

}  // namespace tensmith::ops
