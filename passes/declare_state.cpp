#include "passes/declare_state.h"

#include <algorithm>

#include "ir/builder.h"
#include "ir/error.h"
#include "ir/graph_queries.h"
#include "ir/replay.h"
#include "ir/suggestion.h"

namespace tensmith {
namespace {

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

std::vector<std::string> passed_names(const auto& tensors) {
  std::vector<std::string> names;
  for (const auto& tensor : tensors) {
    if (is_passed(tensor)) names.push_back(tensor.name);
  }
  return names;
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

// GroupQueryAttention's (past, kept, fresh): after the rows that each sequence keeps of the past
// come the fresh ones. The result is as long as the past, or as they need.
bool extends(const Node& node, Value past) {
  return is_composite(node, "extend_cache") && node.operands[0] == past;
}

// In a state they must fit, and the rows after them stay as they are.
Value extend_in_place(const Node& node, const Replay& copies, const std::string& name) {
  constexpr int64_t kRows = 2;
  Graph& graph = copies.graph();
  const OriginScope origin(graph, node);
  const Value past = copies(node.operands[0]);
  const Value fresh = copies(node.operands[2]);
  prims::check(graph, is_equal(copies.renamed(node.types[0].shape)[kRows], past.size(kRows)),
               concat("total_sequence_length exceeds the ", to_string(past.size(kRows)),
                      " rows of the state '", name, "'"));
  Values indices;
  for (int64_t axis = 0; axis < fresh.rank(); ++axis) {
    indices.push_back(prims::positions(graph, fresh.shape(), axis));
  }
  const Value kept = prims::broadcast(copies(node.operands[1]), fresh.shape());
  indices[kRows] = prims::apply(Prim::add, {kept, indices[kRows]});
  return prims::scatter(past, fresh, indices, prims::Combine::replace);
}

Graph with_signature(const Graph& graph, const Signature& signature) {
  const Region& body = graph.body();
  Graph result;
  result.reserve_symbols_of(graph);
  Replay copies(result);
  for (const Value argument : body.arguments) {
    copies.define({argument},
                  {result.add_input(signature.inputs[argument.index], argument.type())});
  }
  absl::flat_hash_map<const Node*, const Output*> caches;
  for (size_t i = 0; i < body.results.size(); ++i) {
    const Output& output = signature.outputs[i];
    const Node* node = body.results[i].node;
    if (output.updates_input && extends(*node, body.arguments[*output.updates_input])) {
      caches[node] = &output;
    }
  }
  absl::flat_hash_map<const Output*, Value> extended;
  for (const Node* node : body.nodes) {
    const auto cache = caches.find(node);
    if (cache == caches.end()) {
      copies.copy(*node);
      continue;
    }
    const Value rows = extended[cache->second] =
        extend_in_place(*node, copies, cache->second->name);
    copies.define({node->result()}, {prims::slice(rows, Exprs(rows.rank()), Ints(rows.rank(), 1),
                                                  copies.renamed(node->types[0].shape))});
  }
  for (size_t i = 0; i < body.results.size(); ++i) {
    const auto found = extended.find(&signature.outputs[i]);
    result.add_output(signature.outputs[i],
                      found == extended.end() ? copies(body.results[i]) : found->second);
  }
  return result;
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
    const std::vector<std::string> names = passed_names(signature.outputs);
    fail("there is no output '", name, "'", did_you_mean(name, names), " to replace the state '",
         state.name, "'; the outputs are ", list_names(names));
  }
  const Type& type = body.arguments[input].type();
  const Value next = body.results[output - signature.outputs.begin()];
  const bool fits = extends(*next.node, body.arguments[input]) && !next.type().is_static();
  check_types(state.name, type, name, fits ? type : next.type());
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
      const std::vector<std::string> names = passed_names(inputs);
      fail("--state ", option, " names no input", did_you_mean(parse_patterns(option).input, names),
           "; the inputs are ", list_names(names));
    }
    for (int input = 0; input < std::ssize(inputs); ++input) {
      const auto output = output_for(parse_patterns(option), inputs[input].name);
      if (output && is_passed(inputs[input])) pair_up(graph.body(), signature, input, *output);
    }
  }
  return with_signature(graph, signature);
}

}  // namespace tensmith
