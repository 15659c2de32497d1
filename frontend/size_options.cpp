// Applies --dim and --shape to a captured model.
#include <absl/strings/numbers.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_split.h>

#include <algorithm>
#include <limits>
#include <map>
#include <ranges>
#include <utility>

#include "frontend/import.h"
#include "ir/error.h"
#include "ir/suggestion.h"

namespace tensmith {
namespace {

// One size of the model, and the values that an option leaves it.
struct Request {
  std::string option;  // for messages
  std::string subject;
  Expr size;
  Bounds wanted;
};

std::optional<int64_t> parse_size(const std::string& text) {
  int64_t size = 0;
  if (!absl::SimpleAtoi(text, &size) || size < 0) return std::nullopt;
  return size;
}

std::string describe(Bounds bounds) {
  if (bounds.low == bounds.high) return concat(bounds.low);
  if (bounds.high == std::numeric_limits<int64_t>::max()) return concat(bounds.low, " or more");
  return concat(bounds.low, "..", bounds.high);
}

std::string describe_axis(const captured::Model& model, size_t input, size_t axis) {
  return concat("axis ", axis, " of input '", model.body.arguments[input], "'");
}

Request parse_dim(const captured::Model& model, const std::string& option) {
  const size_t equals = option.rfind('=');
  const std::string name = option.substr(0, equals);
  const std::string range = equals == std::string::npos ? "" : option.substr(equals + 1);
  const size_t dots = range.find("..");
  const auto low = parse_size(range.substr(0, dots));
  const auto high = dots == std::string::npos ? low : parse_size(range.substr(dots + 2));
  if (!low || !high || *low > *high) {
    fail("cannot read --dim ", option, ": expected NAME=N or NAME=MIN..MAX");
  }

  const Bounds wanted{*low, *high};
  std::optional<Request> by_position;
  std::vector<std::string> dynamic;
  std::vector<std::string> names;
  for (size_t input = 0; input < model.input_types.size(); ++input) {
    const Shape& shape = model.input_types[input].shape;
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      const std::string place = describe_axis(model, input, axis);
      for (const Expr& symbol : symbols_of(shape[axis])) {
        names.emplace_back(symbol.name());
        if (symbol.name() != name) continue;
        const char* relation = symbol == shape[axis] ? " (" : " (in ";
        return {"--dim " + option, concat(name, relation, place, ")"), symbol, wanted};
      }
      const std::string position = concat(model.body.arguments[input], ".", axis);
      names.push_back(position);
      if (position == name) by_position = {"--dim " + option, place, shape[axis], wanted};
      if (!shape[axis].is_constant()) {
        dynamic.push_back(concat(to_string(shape[axis]), " (", position, ")"));
      }
    }
  }
  if (by_position) return *by_position;
  fail("--dim ", option, ": ", model.file_name, " has no size named '", name, "'",
       did_you_mean(name, names), "; ",
       dynamic.empty() ? "all its sizes are fixed"
                       : "its dynamic sizes are " + absl::StrJoin(dynamic, ", "));
}

std::vector<std::string> split_sizes(const std::string& text) {
  if (text.empty()) return {};
  return absl::StrSplit(text, 'x');
}

Expr new_size(const captured::Model& model, std::string name) {
  const auto is_taken = [&](const Type& type) {
    return std::ranges::count(type.shape, Expr::symbol(name)) > 0;
  };
  while (std::ranges::any_of(model.input_types, is_taken) ||
         std::ranges::any_of(model.optional_inputs, is_taken, &captured::OptionalInput::type)) {
    name += "_";
  }
  return Expr::symbol(name);
}

// Each input without a rank gets that of its option, with dynamic sizes.
void choose_ranks(captured::Model& model, const std::vector<std::string>& options) {
  const std::vector<std::string>& inputs = model.body.arguments;
  for (const std::string& name : std::exchange(model.unranked_inputs, {})) {
    const auto option = std::ranges::find(
        options, name, [](const std::string& text) { return text.substr(0, text.rfind('=')); });
    if (option == options.end() || *option == name) {
      fail("input '", name, "' of ", model.file_name, " has no shape; give it one, with ? for a ",
           "dynamic size: --shape '", name, "=?x3x224x224'");
    }
    const size_t rank = split_sizes(option->substr(name.size() + 1)).size();
    Shape& shape = model.input_types[std::ranges::find(inputs, name) - inputs.begin()].shape;
    while (shape.size() < rank)
      shape.push_back(new_size(model, concat(name, "_dim", shape.size())));
  }
}

void parse_shape(const captured::Model& model, const std::string& option,
                 std::vector<Request>& requests) {
  const size_t equals = option.rfind('=');
  if (equals == std::string::npos) {
    fail("cannot read --shape ", option, ": expected INPUT=1x3x224x224");
  }
  const std::string name = option.substr(0, equals);
  const std::vector<std::string>& inputs = model.body.arguments;
  const size_t input = std::ranges::find(inputs, name) - inputs.begin();
  if (input == inputs.size()) {
    fail("--shape ", option, ": ", model.file_name, " has no input named '", name, "'",
         did_you_mean(name, inputs), "; ",
         inputs.empty() ? "it has no inputs" : "its inputs are " + absl::StrJoin(inputs, ", "));
  }

  const std::vector<std::string> sizes = split_sizes(option.substr(equals + 1));
  const Type& type = model.input_types[input];
  for (size_t axis = 0; axis < sizes.size(); ++axis) {
    if (sizes[axis] == "?") continue;
    const auto size = parse_size(sizes[axis]);
    if (!size) fail("cannot read --shape ", option, ": expected INPUT=1x3x224x224");
    if (axis >= type.shape.size()) break;
    requests.push_back(
        {"--shape " + option, describe_axis(model, input, axis), type.shape[axis], {*size, *size}});
  }
  if (sizes.size() != type.shape.size()) {
    fail("--shape ", option, " has rank ", sizes.size(), ", but input '", name, "' is ",
         to_string(type));
  }
}

// Narrows the one symbol that is still free in the request's size. `chosen` maps the model's own
// symbols to what earlier requests left of them.
void apply(const Request& request, Substitution& chosen) {
  const Expr size = substitute(request.size, chosen);
  const Bounds allowed = size.bounds();
  if (request.wanted.low < allowed.low || request.wanted.high > allowed.high) {
    fail(request.option, ": ", request.subject, " must be ", describe(allowed),
         size == request.size ? ", as the model was exported" : ", given the other options");
  }
  if (size.is_constant()) return;

  const Expr symbol = symbols_of(size).front();
  const std::optional<Expr> stride = stride_along(size, symbol);
  const Expr rest = stride ? size - symbol * *stride : size;
  if (!stride || !stride->is_constant() || stride->constant() <= 0 || !rest.is_constant()) {
    fail(request.option, ": ", request.subject, " is ", to_string(size),
         "; choose those symbols with --dim");
  }
  const Bounds bounds{ceil_div(request.wanted.low - rest, *stride).constant(),
                      floor_div(request.wanted.high - rest, *stride).constant()};
  if (bounds.low > bounds.high) {
    fail(request.option, ": ", request.subject, " must have the form ", to_string(size));
  }
  for (const Expr& original : symbols_of(request.size)) {
    if (original.name() != symbol.name()) continue;
    chosen[original] =
        bounds.low == bounds.high ? Expr(bounds.low) : Expr::symbol(symbol.name(), bounds);
  }
}

}  // namespace

std::vector<std::string> size_names(const captured::Model& model) {
  std::vector<std::string> names;
  for (const Type& type : model.input_types) {
    for (const Expr& size : type.shape) {
      for (const Expr& symbol : symbols_of(size)) names.emplace_back(symbol.name());
    }
  }
  return names;
}

void choose_sizes(captured::Model& model, const SizeOptions& options) {
  choose_ranks(model, options.shapes);
  std::vector<Request> requests;
  requests.reserve(options.dims.size());
  for (const std::string& option : options.dims) {
    const size_t equals = std::min(option.rfind('='), option.size());
    const auto [first, last] = model.unknown_sizes.equal_range(option.substr(0, equals));
    if (first == last) requests.push_back(parse_dim(model, option));
    for (const auto& [word, size] : std::ranges::subrange(first, last)) {
      requests.push_back(parse_dim(model, size.name() + option.substr(equals)));
    }
  }
  for (const std::string& option : options.shapes) parse_shape(model, option, requests);

  // A size such as `past + length` can be solved once the simpler ones are known.
  Substitution chosen;
  for (const bool compound : {false, true}) {
    for (const Request& request : requests) {
      if ((symbols_of(request.size).size() > 1) == compound) apply(request, chosen);
    }
  }

  for (Type& type : model.input_types) {
    for (Expr& size : type.shape) size = substitute(size, chosen);
  }
  for (captured::OptionalInput& input : model.optional_inputs) {
    for (Expr& size : input.type.shape) size = substitute(size, chosen);
  }
  for (auto& [name, value] : model.integer_inputs) value = substitute(value, chosen);
  for (captured::Guard& guard : model.guards) guard.condition = substitute(guard.condition, chosen);
  for (auto& [symbol, value] : model.chosen_sizes) value = substitute(value, chosen);
  model.chosen_sizes.insert(chosen.begin(), chosen.end());
}

}  // namespace tensmith
