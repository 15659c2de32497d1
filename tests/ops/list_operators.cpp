// Prints the parameters of every ATen operator as JSON, which a test compares with PyTorch's.
#include <exception>
#include <iostream>
#include <nlohmann/json.hpp>

#include "frontend/aten/backward.h"
#include "ops/registry.h"

namespace tensmith::ops {
namespace {

using Json = nlohmann::json;

Json describe(const Argument& argument) {
  const auto& value = argument.value;
  if (const auto* flag = std::get_if<bool>(&value)) return *flag;
  if (const auto* integer = std::get_if<Expr>(&value)) return integer->constant();
  if (const auto* real = std::get_if<double>(&value)) return *real;
  if (const auto* text = std::get_if<std::string>(&value)) return *text;
  // PyTorch's numbers for the two dtypes that are ever a default.
  constexpr int kLong = 4;
  constexpr int kFloat = 6;
  if (const auto* dtype = std::get_if<DType>(&value)) return *dtype == DType::i64 ? kLong : kFloat;
  const auto* list = std::get_if<Argument::List>(&value);
  if (list == nullptr) return nullptr;
  Json elements = Json::array();
  for (const Argument& element : *list) elements.push_back(describe(element));
  return elements;
}

Json describe(const Schema& schema) {
  Json parameters = Json::array();
  for (const Parameter& parameter : schema.parameters) {
    Json& entry = parameters.emplace_back(Json{{"name", parameter.name},
                                               {"keyword_only", parameter.keyword_only},
                                               {"hint", parameter.is_hint()}});
    if (parameter.default_value) entry["default"] = describe(*parameter.default_value);
  }
  return parameters;
}

}  // namespace
}  // namespace tensmith::ops

int main() try {
  using namespace tensmith::ops;
  Json operators;
  for (const Operator* op : all_operators()) operators[op->schema.target()] = describe(op->schema);
  for (const Schema* schema : tensmith::aten::derived_backward_schemas()) {
    operators[schema->target()] = describe(*schema);
  }
  std::cout << operators << '\n';
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
