#include "passes/declare_state.h"

#include <algorithm>

#include "ir/error.h"
#include "ir/rewrite.h"

namespace tensmith {
namespace {

constexpr size_t kMostNamesListed = 8;

struct Patterns {
  std::string_view input, output;
};

Patterns parse_patterns(std::string_view option) {
  const size_t equals = option.find('=');
  if (equals == std::string_view::npos || equals == 0 || equals + 1 == option.size()) {
    fail("--state takes INPUT=OUTPUT, but got '", option, "'");
  }
  const Patterns patterns = {option.substr(0, equals), option.substr(equals + 1)};
  if (std::ranges::count(patterns.input, '*') != std::ranges::count(patterns.output, '*')) {
    fail("--state ", option, ": a * stands for the same text on both sides, so both need as many");
  }
  return patterns;
}

// The output's name for an input that matches. Each * but the last takes as little as it can.
std::optional<std::string> output_for(Patterns patterns, std::string_view name) {
  const auto take_text = [](std::string_view& pattern) {
    const std::string_view text = pattern.substr(0, pattern.find('*'));
    pattern.remove_prefix(text.size());
    return text;
  };
  const std::string_view head = take_text(patterns.input);
  if (!name.starts_with(head)) return std::nullopt;
  name.remove_prefix(head.size());
  std::string output(take_text(patterns.output));
  while (!patterns.input.empty()) {
    patterns.input.remove_prefix(1);
    patterns.output.remove_prefix(1);
    const std::string_view text = take_text(patterns.input);
    const size_t found = patterns.input.empty() ? name.rfind(text) : name.find(text);
    if (found == std::string_view::npos) return std::nullopt;
    output += concat(name.substr(0, found), take_text(patterns.output));
    name.remove_prefix(found + text.size());
  }
  return name.empty() ? std::optional(output) : std::nullopt;
}

bool is_passed(const Input& input) { return !input.initial_state; }
bool is_passed(const Output& output) { return !output.updates_input; }

std::string list_names(const auto& tensors) {
  std::string names;
  size_t count = 0;
  for (const auto& tensor : tensors) {
    if (!is_passed(tensor)) continue;
    if (++count > kMostNamesListed) return names + ", ...";
    names += concat(count == 1 ? "'" : ", '", tensor.name, "'");
  }
  return count == 0 ? "none" : names;
}

void check_types(const std::string& input, const Type& before, const std::string& output,
                 const Type& after) {
  if (!before.is_static()) {
    fail("the state '", input, "' needs fixed sizes, but is ", to_string(before),
         "; fix them with --dim NAME=N");
  }
  if (after == before) return;
  fail("the output '", output, "' is ", to_string(after), ", so it cannot replace the state '",
       input, "', which is ", to_string(before),
       after.dtype != before.dtype ? ""
       : after.is_static()         ? "; a cache that grows must be exported with a fixed size"
                                   : "; fix its sizes with --dim NAME=N, or if it is a cache that "
                                     "grows, export it with a fixed size");
}

void pair_up(const Region& body, Signature& signature, int input, const std::string& name) {
  Input& state = signature.inputs[input];
  if (std::ranges::count(signature.outputs, std::optional(input), &Output::updates_input) != 0) {
    fail("the input '", state.name, "' is already updated, by the model or by another --state");
  }
  const auto output = std::ranges::find_if(signature.outputs, [&](const Output& candidate) {
    return is_passed(candidate) && candidate.name == name;
  });
  if (output == signature.outputs.end()) {
    fail("there is no output '", name, "' to replace the state '", state.name,
         "'; the outputs are ", list_names(signature.outputs));
  }
  const Type& type = body.arguments[input].type();
  check_types(state.name, type, name, body.results[output - signature.outputs.begin()].type());
  state.initial_state = TensorData::zeros(type.dtype, to_ints(type.shape));
  *output = {.name = state.name, .updates_input = input};
}

}  // namespace

bool names_an_input(const Graph& graph, const std::string& option) {
  const Patterns patterns = parse_patterns(option);
  return std::ranges::any_of(graph.signature().inputs, [&](const Input& input) {
    return is_passed(input) && output_for(patterns, input.name);
  });
}

Graph declare_state(const Graph& graph, const std::vector<std::string>& options) {
  const std::vector<Input>& inputs = graph.signature().inputs;
  Signature signature = graph.signature();
  for (const std::string& option : options) {
    if (!names_an_input(graph, option)) {
      fail("--state ", option, " names no input; the inputs are ", list_names(inputs));
    }
    for (int input = 0; input < std::ssize(inputs); ++input) {
      const auto output = output_for(parse_patterns(option), inputs[input].name);
      if (output && is_passed(inputs[input])) pair_up(graph.body(), signature, input, *output);
    }
  }
  Graph result;
  result.reserve_symbols_of(graph);
  Values arguments;
  for (const Value argument : graph.body().arguments) {
    arguments.push_back(result.add_input(signature.inputs[argument.index], argument.type()));
  }
  const Values results = inline_region(result, graph.body(), arguments);
  for (size_t i = 0; i < results.size(); ++i) result.add_output(signature.outputs[i], results[i]);
  return result;
}

}  // namespace tensmith
