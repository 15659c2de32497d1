// Writes the ATen functions of the C++ API from the schemas that ops/ registers:
//   generate_operators OPERATORS.h TENSOR_METHODS.inc OPERATORS.cpp
#include <absl/strings/str_format.h>
#include <absl/strings/str_join.h>

#include <fstream>
#include <iostream>
#include <map>
#include <set>
#include <sstream>

#include "ir/error.h"
#include "ops/registry.h"

namespace tensmith::ops {
namespace {

using Strings = std::vector<std::string>;

struct CppParameter {
  std::string type, name;
  std::optional<std::string> default_value;
};

struct CppFunction {
  std::string name, target;
  std::string result, caller;  // `caller` is the function of dispatch.h that gives such a result
  std::vector<CppParameter> parameters;
};

// Each of these has an alternative in dispatch.h's `Given`.
std::string cpp_type(const Parameter& parameter) {
  static const std::map<std::string, std::string> types = {
      {"Tensor", "const Tensor&"},
      {"Tensor?", "const std::optional<Tensor>&"},
      {"Tensor[]", "const std::vector<Tensor>&"},
      {"Tensor?[]", "const std::vector<std::optional<Tensor>>&"},
      {"Scalar", "const Scalar&"},
      {"Scalar?", "const OptionalScalar&"},
      {"Scalar[]", "const std::vector<double>&"},
      {"SymInt", "const SymInt&"},
      {"SymInt?", "const std::optional<SymInt>&"},
      {"int", "int64_t"},
      {"int?", "std::optional<int64_t>"},
      {"float", "double"},
      {"float?", "std::optional<double>"},
      {"float[]", "const std::vector<double>&"},
      {"float[]?", "const std::vector<double>&"},
      {"bool", "Flag"},
      {"bool?", "std::optional<Flag>"},
      {"str", "Text"},
      {"str?", "std::optional<Text>"},
      {"ScalarType", "DType"},
      {"ScalarType?", "std::optional<DType>"},
  };
  const std::string& type = parameter.type;
  if (auto found = types.find(type); found != types.end()) return found->second;
  if (!type.starts_with("int[") && !type.starts_with("SymInt[")) {
    fail("the C++ API has no type for '", type, " ", parameter.name, "'");
  }
  if (type.ends_with('?')) return "const OptionalIntList&";
  return type.ends_with("[]") ? "const IntList&" : "const IntOrList&";
}

std::string cpp_literal(const Argument& argument) {
  const auto& value = argument.value;
  if (const auto* flag = std::get_if<bool>(&value)) return *flag ? "true" : "false";
  if (const auto* integer = std::get_if<Expr>(&value)) return to_string(*integer);
  if (const auto* text = std::get_if<std::string>(&value)) return concat('"' + *text, "\"");
  if (const auto* dtype = std::get_if<DType>(&value)) {
    return concat("DType::", *dtype == DType::boolean ? "boolean" : to_string(*dtype));
  }
  if (const auto* real = std::get_if<double>(&value)) {
    std::string text = absl::StrFormat("%.15g", *real);
    if (std::stod(text) != *real) text = absl::StrFormat("%.17g", *real);
    return text.find_first_of(".e") == std::string::npos ? text + ".0" : text;
  }
  Strings elements;
  if (const auto* list = std::get_if<Argument::List>(&value)) {
    for (const Argument& element : *list) elements.push_back(cpp_literal(element));
  }
  return concat("{", absl::StrJoin(elements, ", "), "}");
}

CppFunction describe(const Operator& op) try {
  const Schema& schema = op.schema;
  CppFunction function{schema.name, schema.target(), "Tensor", "call"};
  if (schema.results.empty() && !op.gives_one_tensor) {
    fail("the schema must state its results, as `-> (Tensor, Tensor)` or `-> Tensor[]`");
  }
  if (const size_t count = schema.results.size(); count > 1) {
    function.result = concat("std::tuple<", absl::StrJoin(Strings(count, "Tensor"), ", "), ">");
    function.caller = concat("call_for_tuple<", count, ">");
  } else if (count == 1 && schema.results[0].type == "Tensor[]") {
    function.result = "std::vector<Tensor>";
    function.caller = "call_for_list";
  }
  for (const Parameter& parameter : schema.parameters) {
    if (parameter.is_hint()) continue;
    CppParameter& added = function.parameters.emplace_back();
    added = {cpp_type(parameter), parameter.name};
    if (parameter.default_value) added.default_value = cpp_literal(*parameter.default_value);
  }
  return function;
} catch (const Error& error) {
  fail(op.schema.target(), ": ", error.what());
}

// C++ refuses a call that two overloads match equally well, where Python takes the first. So a
// function keeps a default only if no earlier one takes the arguments that then remain. False if an
// earlier one takes even all of them.
bool settle_defaults(CppFunction& function, std::set<std::string>& calls) {
  Strings forms = {function.name};  // by the number of arguments
  for (const CppParameter& parameter : function.parameters) {
    forms.push_back(concat(forms.back(), ",", parameter.type));
  }
  if (!calls.insert(forms.back()).second) return false;
  bool may_omit = true;
  for (size_t i = function.parameters.size(); i-- > 0;) {
    std::optional<std::string>& default_value = function.parameters[i].default_value;
    may_omit = may_omit && default_value && calls.insert(forms[i]).second;
    if (!may_omit) default_value.reset();
  }
  return true;
}

// PyTorch's private operators, and those that only its autograd calls, have no function.
bool is_public(const Schema& schema) {
  // Each of these would make calls of another overload, which does all that it does, ambiguous.
  if (schema.name.starts_with("upsample_") && schema.overload == "default") return false;
  if (schema.target() == "aten.repeat_interleave.Tensor") return false;
  return schema.space == "aten" && !schema.name.starts_with('_') &&
         schema.name.find("_backward") == std::string::npos;
}

std::vector<CppFunction> public_functions() {
  std::vector<const Operator*> operators = all_operators();
  std::ranges::sort(operators, {}, [](const Operator* op) {
    return std::tuple(op->schema.name, op->schema.overload != "default", op->schema.overload);
  });
  std::vector<CppFunction> functions;
  std::set<std::string> calls;
  for (const Operator* op : operators) {
    if (!is_public(op->schema)) continue;
    CppFunction function = describe(*op);
    if (settle_defaults(function, calls)) functions.push_back(std::move(function));
  }
  return functions;
}

std::string parameter_list(std::span<const CppParameter> parameters, bool with_defaults) {
  Strings parts;
  for (const auto& [type, name, default_value] : parameters) {
    parts.push_back(concat(type, " ", name));
    if (with_defaults && default_value) parts.back() += concat(" = ", *default_value);
  }
  return concat("(", absl::StrJoin(parts, ", "), ")");
}

std::string body(const CppFunction& function, bool is_method) {
  Strings addresses;
  for (const CppParameter& parameter : function.parameters) {
    addresses.push_back(is_method && addresses.empty() ? "this" : "&" + parameter.name);
  }
  return concat(" {\n  return api::", function.caller, "(\"", function.target, "\", {",
                absl::StrJoin(addresses, ", "), "});\n}\n");
}

// A file that would not change keeps its time, which spares all that includes it a rebuild.
void write_file(const char* path, const std::string& contents) {
  const std::string text = "// Generated from the schemas of tensmith's operators.\n" + contents;
  std::ostringstream old;
  old << std::ifstream(path).rdbuf();
  if (old.str() == text) return;
  std::ofstream file(path);
  file << text;
  file.close();
  if (!file) fail("cannot write '", path, "'");
}

void generate(const char* header_path, const char* methods_path, const char* source_path) {
  std::string declarations, methods, definitions;
  for (const CppFunction& function : public_functions()) {
    const std::span parameters = function.parameters;
    const std::string start = concat(function.result, " ", function.name);
    declarations += concat(start, parameter_list(parameters, true), ";\n");
    definitions += concat(start, parameter_list(parameters, false), body(function, false));
    if (parameters.empty() || parameters[0].name != "self" ||
        parameters[0].type != "const Tensor&") {
      continue;
    }
    methods += concat(start, parameter_list(parameters.subspan(1), true), " const;\n");
    definitions +=
        concat(function.result, " Tensor::", function.name,
               parameter_list(parameters.subspan(1), false), " const", body(function, true));
  }
  const auto in_namespace = [](const std::string& text) {
    return concat("\nnamespace tensmith {\n\n", text, "\n}  // namespace tensmith\n");
  };
  write_file(header_path,
             "#pragma once\n\n#include \"tensmith/tensor.h\"\n" + in_namespace(declarations));
  write_file(methods_path, methods);
  write_file(source_path, "#include \"tensmith/operators.h\"\n\n#include \"api/dispatch.h\"\n" +
                              in_namespace(definitions));
}

}  // namespace
}  // namespace tensmith::ops

int main(int argc, char** argv) try {
  if (argc != 4) tensmith::fail("expected the paths of the three files to write");
  tensmith::ops::generate(argv[1], argv[2], argv[3]);
} catch (const std::exception& error) {
  std::cerr << "error: " << error.what() << '\n';
  return 1;
}
