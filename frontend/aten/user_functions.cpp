#include "frontend/aten/user_functions.h"

#include <algorithm>

#include "ir/builder.h"
#include "ir/error.h"
#include "ir/lists.h"
#include "ops/movement.h"

namespace tensmith::aten {
namespace {

// With a zero at its end.
Value text_tensor(Graph& graph, const std::string& text) {
  std::vector<Element> bytes;
  for (const unsigned char byte : text) bytes.emplace_back(int64_t{byte});
  bytes.emplace_back(int64_t{0});
  return prims::literal(graph, TensorData::of(DType::u8, {std::ssize(bytes)}, bytes));
}

void append_tensors(Graph& graph, const ops::Argument& argument, Values& tensors) {
  const auto& value = argument.value;
  if (const auto* tensor = std::get_if<Value>(&value)) {
    tensors.push_back(*tensor);
  } else if (const auto* flag = std::get_if<bool>(&value)) {
    tensors.push_back(ops::Scalar(*flag).to_tensor(graph, DType::boolean));
  } else if (const auto* integer = std::get_if<Expr>(&value)) {
    tensors.push_back(ops::Scalar(*integer).to_tensor(graph, DType::i64));
  } else if (const auto* number = std::get_if<double>(&value)) {
    tensors.push_back(ops::Scalar(*number).to_tensor(graph, DType::f64));
  } else if (const auto* text = std::get_if<std::string>(&value)) {
    tensors.push_back(text_tensor(graph, *text));
  } else if (const auto* list = std::get_if<ops::Argument::List>(&value)) {
    Values elements;
    for (const ops::Argument& element : *list) append_tensors(graph, element, elements);
    const auto is_tensor = [](const ops::Argument& a) {
      return std::holds_alternative<Value>(a.value);
    };
    if (elements.empty())
      elements = {prims::iota(graph, 0)};
    else if (std::ranges::none_of(*list, is_tensor))
      elements = {ops::stack(elements, 0)};
    tensors = joined(std::move(tensors), elements);
  } else if (std::holds_alternative<std::monostate>(value)) {
    tensors.push_back(prims::iota(graph, 0));
  } else {
    fail(
        "a C function takes tensors, real numbers, flags, strings, lists and None, and no other "
        "argument");
  }
}

}  // namespace

// runtime/routines/user_function.cpp is the other side.
Values call_user_function(Graph& graph, const captured::UserFunction& function,
                          const ops::Arguments& arguments, const std::vector<Type>& results) {
  if (results.empty()) fail("a C function must give a tensor, and may write to no argument");
  Values inputs;
  for (const ops::Argument& argument : arguments) append_tensors(graph, argument, inputs);
  const std::vector<Type> types = joined(types_of(inputs), results);
  constexpr int64_t kTensorBytes = 64;  // room for a TensmithTensor
  constexpr int64_t kUnknownCycles = 1;
  RoutineCall call{.name = "user_function",
                   .integers = {std::ssize(inputs), std::ssize(results)},
                   .scratch = kTensorBytes * std::ssize(types),
                   .cycles = kUnknownCycles};
  for (const Type& type : types) {
    call.integers.insert(call.integers.end(), {static_cast<int64_t>(type.dtype) + 1, type.rank()});
    call.integers = joined(std::move(call.integers), type.shape);
  }
  const Values names = {text_tensor(graph, function.library), text_tensor(graph, function.symbol)};
  Values values = prims::routine(call, joined(names, inputs), joined(results, {{DType::i64, {}}}));

  const Expr status = prims::bind(values.back(), {});
  const std::string name = concat("the function '", function.symbol, "'");
  prims::check(graph, 1 - is_equal(status, 1),
               concat("cannot open '", function.library, "', the library of ", name));
  prims::check(graph, 1 - is_equal(status, 2),
               concat("the library '", function.library, "' lacks ", name));
  prims::check(graph, is_equal(status, 0),
               concat(name, " of '", function.library, "' reported a failure"));
  values.pop_back();
  return values;
}

}  // namespace tensmith::aten
