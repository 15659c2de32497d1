#include "passes/autodiff/whole_graph.h"

#include <absl/container/flat_hash_set.h>

#include <algorithm>
#include <span>

#include "ir/error.h"
#include "ir/lists.h"
#include "ir/replay.h"
#include "ir/suggestion.h"
#include "passes/autodiff/dependence.h"
#include "passes/autodiff/rules.h"

namespace tensmith::autodiff {
namespace {

// The named inputs and parameters. An input goes before a parameter of the same name.
Values find_subjects(const Graph& graph, const std::vector<std::string>& names) {
  absl::flat_hash_map<std::string, Value> known;
  std::vector<std::string> inputs;
  std::vector<std::string> parameters;
  for (Value input : graph.body().arguments) {
    inputs.push_back(graph.signature().inputs[input.index].name);
    known.emplace(inputs.back(), input);
  }
  for (const Node* node : parameters_of(graph)) {
    parameters.push_back(node->attributes.text("name"));
    known.emplace(parameters.back(), node->result());
  }
  Values subjects;
  absl::flat_hash_set<std::string> seen;
  for (const std::string& name : names) {
    const auto found = known.find(name);
    if (found == known.end()) {
      fail("cannot take the gradient of '", name, "'",
           did_you_mean(name, joined(inputs, parameters)),
           ": the model has no such input or parameter", "\n  its inputs are ", list_names(inputs),
           "\n  its parameters are ", list_names(parameters));
    }
    if (!is_inexact(found->second.dtype())) {
      fail("cannot take the gradient of '", name, "': it is ", to_string(found->second.type()),
           ", not of a floating-point or complex type");
    }
    if (!seen.insert(name).second) fail("the gradient of '", name, "' is asked for twice");
    subjects.push_back(found->second);
  }
  return subjects;
}

// Copies the body, in which some of the parameters or inputs have been replaced.
Values copy_body(Replay& replay, const Graph& source) {
  for (const Node* node : source.body().nodes) {
    if (node->prim != Prim::parameter || replay(node->result()) == node->result()) {
      replay.copy(*node);
    }
  }
  return replay(source.body().results);
}

class Names {
 public:
  void reserve(const std::string& name) { taken_.insert(name); }
  std::string fresh(std::string name) {
    while (!taken_.insert(name).second) name += "_";
    return name;
  }

 private:
  absl::flat_hash_set<std::string> taken_;
};

// A size that depends on data is not known when the caller's tensors are checked, so the cotangent
// has a symbol of its own there.
Type cotangent_type(Graph& graph, Type type, const absl::flat_hash_set<Expr>& input_symbols) {
  for (Expr& size : type.shape) {
    const auto is_given = [&](const Expr& symbol) { return input_symbols.contains(symbol); };
    if (!std::ranges::all_of(symbols_of(size), is_given)) size = graph.fresh_symbol({.low = 0});
  }
  return type;
}

}  // namespace

std::vector<const Node*> parameters_of(const Graph& graph) {
  std::vector<const Node*> nodes = graph.body().nodes;
  std::erase_if(nodes, [](const Node* node) { return node->prim != Prim::parameter; });
  return nodes;
}

Values call_graph(Graph& target, const Graph& source, const Values& inputs,
                  const absl::flat_hash_map<std::string, Value>& parameters) {
  if (types_of(inputs) != types_of(source.body().arguments)) {
    bug("a graph is called with inputs of other types");
  }
  target.reserve_symbols_of(source);
  Replay replay(target);
  replay.define(source.body().arguments, inputs);
  for (const Node* node : parameters_of(source)) {
    const auto found = parameters.find(node->attributes.text("name"));
    if (found != parameters.end()) replay.define(node->results(), {found->second});
  }
  return copy_body(replay, source);
}

Graph with_gradients(const Graph& graph, const std::vector<std::string>& names) {
  const Values subjects = find_subjects(graph, names);
  const Signature& signature = graph.signature();
  Graph result;
  result.reserve_symbols_of(graph);
  Replay replay(result);
  Names input_names;
  absl::flat_hash_set<Expr> input_symbols;
  for (Value input : graph.body().arguments) {
    input_names.reserve(signature.inputs[input.index].name);
    replay.define({input}, {result.add_input(signature.inputs[input.index], input.type())});
    for (const Expr& size : input.shape()) {
      for (const Expr& symbol : symbols_of(size)) input_symbols.insert(symbol);
    }
  }
  Tangents cotangents(signature.outputs.size());
  Names output_names;
  for (size_t i = 0; i < cotangents.size(); ++i) {
    const Type& type = graph.body().results[i].type();
    output_names.reserve(signature.outputs[i].name);
    if (signature.outputs[i].updates_input || !is_inexact(type.dtype)) continue;
    cotangents[i] = result.add_input({input_names.fresh(signature.outputs[i].name + ".cotangent")},
                                     cotangent_type(result, type, input_symbols));
  }

  for (const Node* node : parameters_of(graph)) replay.copy(*node);
  const Pullback pullback = vjp(
      [&](const Values& varied) {
        replay.define(subjects, varied);
        return copy_body(replay, graph);
      },
      replay(subjects));
  const Values gradients = pullback(cotangents);
  const auto add_outputs = [&](bool updates) {
    for (size_t i = 0; i < cotangents.size(); ++i) {
      if (signature.outputs[i].updates_input.has_value() != updates) continue;
      result.add_output(signature.outputs[i], pullback.outputs()[i]);
    }
  };
  add_outputs(false);
  for (size_t i = 0; i < names.size(); ++i) {
    result.add_output({output_names.fresh(names[i] + ".grad")}, gradients[i]);
  }
  add_outputs(true);
  return result;
}

}  // namespace tensmith::autodiff
