#include "ops/schema.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <utility>

#include "ir/error.h"

namespace tensmith::ops {
namespace {

constexpr size_t npos = std::string_view::npos;

std::string_view trim(std::string_view text) {
  while (text.starts_with(' ')) text.remove_prefix(1);
  while (text.ends_with(' ')) text.remove_suffix(1);
  return text;
}

std::string_view inside(std::string_view bracketed) {
  return bracketed.substr(1, bracketed.size() - 2);
}

// The first such character outside all brackets.
size_t find_outer(std::string_view text, char wanted) {
  int depth = 0;
  for (size_t i = 0; i < text.size(); ++i) {
    if (depth == 0 && text[i] == wanted) return i;
    if (text[i] == '(' || text[i] == '[') ++depth;
    if (text[i] == ')' || text[i] == ']') --depth;
  }
  return npos;
}

std::vector<std::string_view> split_list(std::string_view text) {
  std::vector<std::string_view> items;
  while (!text.empty()) {
    size_t comma = find_outer(text, ',');
    items.push_back(trim(text.substr(0, comma)));
    text = comma == npos ? "" : text.substr(comma + 1);
  }
  return items;
}

template <class Number>
bool parse_number(std::string_view text, Number& number) {
  const char* begin = &text.front();
  const char* end = begin + text.size();
  auto [stop, error] = std::from_chars(begin, end, number);
  return error == std::errc() && stop == end;
}

Argument parse_default(std::string_view text) {
  if (text.empty()) bug("a schema has an empty default");
  if (text == "None") return {};
  if (text == "long") return {DType::i64};
  if (text == "float") return {DType::f32};
  if (text == "True" || text == "False") return {text == "True"};
  if (text.starts_with('\'') || text.starts_with('"')) return {std::string(inside(text))};
  if (text.starts_with('[')) {
    Argument::List list;
    for (std::string_view item : split_list(inside(text))) list.push_back(parse_default(item));
    return {std::move(list)};
  }
  if (int64_t integer = 0; parse_number(text, integer)) return {Expr(integer)};
  if (double number = 0; parse_number(text, number)) return {number};
  return {std::string(text)};  // an enumerator, such as contiguous_format
}

// "Tensor(a -> *) self", "int[2] stride=1" or "Tensor(a)[]".
Parameter parse_parameter(std::string_view text) {
  Parameter parameter;
  if (size_t equals = text.find('='); equals != npos) {
    parameter.default_value = parse_default(text.substr(equals + 1));
    text = text.substr(0, equals);
  }
  size_t space = find_outer(text, ' ');
  if (space != npos) parameter.name = text.substr(space + 1);
  parameter.type = text.substr(0, space);
  if (size_t open = parameter.type.find('('); open != npos) {
    size_t length = parameter.type.find(')') + 1 - open;
    parameter.alias = parameter.type.substr(open + 1, length - 2);
    parameter.type.erase(open, length);
  }
  return parameter;
}

std::vector<Parameter> parse_parameters(std::string_view text) {
  std::vector<Parameter> parameters;
  bool keyword_only = false;
  for (std::string_view item : split_list(text)) {
    if (item == "*") {
      keyword_only = true;
    } else {
      parameters.emplace_back(parse_parameter(item)).keyword_only = keyword_only;
    }
  }
  return parameters;
}

}  // namespace

bool Parameter::is_hint() const {
  constexpr auto hints = std::to_array<std::string_view>(
      {"allow_tf32", "benchmark", "deterministic", "copy", "cudnn_enable", "cudnn_enabled",
       "device", "generator", "implicit", "layout", "memory_format", "non_blocking", "path",
       "pin_memory", "sparse", "sparse_grad"});
  return std::ranges::find(hints, name) != hints.end();
}

Schema Schema::parse(std::string_view text) {
  size_t space = find_outer(text, ' ');
  std::string_view call = text.substr(0, space);
  size_t open = call.find('(');
  if (open == npos || !call.ends_with(')')) bug("malformed schema '", text, "'");

  Schema schema;
  std::string_view name = call.substr(0, open);
  if (size_t colons = name.find("::"); colons != npos) {
    schema.space = name.substr(0, colons);
    name.remove_prefix(colons + 2);
  }
  size_t dot = name.find('.');
  schema.name = name.substr(0, dot);
  schema.overload = dot == npos ? "default" : name.substr(dot + 1);
  schema.parameters = parse_parameters(inside(call.substr(open)));
  if (space == npos) return schema;

  std::string_view results = trim(text.substr(space));
  if (!results.starts_with("->")) bug("malformed schema '", text, "'");
  results = trim(results.substr(2));
  schema.results = parse_parameters(results.starts_with('(') ? inside(results) : results);
  return schema;
}

std::string Schema::target() const { return concat(space, ".", name, ".", overload); }

Arguments Schema::bind(Arguments positional, const Keywords& keywords) const {
  size_t given = positional.size();
  size_t limit = std::ranges::count(parameters, false, &Parameter::keyword_only);
  if (given > limit) {
    fail(target(), " takes at most ", limit, " positional arguments, but got ", given);
  }
  for (const auto& entry : keywords) {
    auto found = std::ranges::find(parameters, entry.first, &Parameter::name);
    if (found == parameters.end()) fail(target(), " has no argument '", entry.first, "'");
    if (std::cmp_less(found - parameters.begin(), given)) {
      fail(target(), " got the argument '", entry.first, "' twice");
    }
  }
  for (const Parameter& parameter : std::span(parameters).subspan(given)) {
    if (auto found = keywords.find(parameter.name); found != keywords.end()) {
      positional.push_back(found->second);
    } else if (parameter.default_value) {
      positional.push_back(*parameter.default_value);
    } else {
      fail(target(), " needs the argument '", parameter.name, "'");
    }
  }
  return positional;
}

}  // namespace tensmith::ops
