#include "compiler/entries/shared_state.h"

#include <absl/container/flat_hash_map.h>
#include <absl/container/flat_hash_set.h>

#include <algorithm>

#include "compiler/entries/entry_options.h"
#include "compiler/entries/shared_parameters.h"
#include "frontend/import.h"
#include "ir/builder.h"
#include "ir/rewrite.h"
#include "passes/autodiff/whole_graph.h"
#include "passes/declare_state.h"

namespace tensmith {
namespace {

using Names = absl::flat_hash_set<std::string>;
using StateNames = absl::flat_hash_map<std::string, std::string>;

struct State {
  TensorData initial;
  std::string entry;  // the first that has it
};
using States = absl::flat_hash_map<std::string, State>;

// What becomes state in one entry point.
struct Changes {
  Names inputs;
  StateNames outputs;     // the state that each replaces
  StateNames parameters;  // the state that takes the place of each
};

bool has_input(const Graph& graph, const std::string& name) {
  return std::ranges::count(graph.signature().inputs, name, &Input::name) > 0;
}

void note_state(States& states, const std::string& name, const TensorData& initial,
                const EntryGraph& entry) {
  const auto [known, is_new] = states.try_emplace(name, State{initial, entry.name});
  if (is_new) return;
  require_equal(concat("the initial state '", name, "'"), known->second.initial,
                known->second.entry, initial);
}

// A graph of scalars with the names that all the entry points take and return.
Graph joint_interface(const std::vector<EntryGraph>& entries) {
  Graph joint;
  Names inputs;
  Names outputs;
  for (const EntryGraph& entry : entries) {
    for (const Input& input : entry.graph.signature().inputs) {
      if (!input.initial_state && inputs.insert(input.name).second) {
        joint.add_input({input.name}, {DType::f32, {}});
      }
    }
    for (const Output& output : entry.graph.signature().outputs) {
      if (!output.updates_input && outputs.insert(output.name).second) {
        joint.add_output({output.name}, prims::constant(joint, DType::f32, 0.0));
      }
    }
  }
  return joint;
}

void add_declared(const std::string& option, const std::vector<EntryGraph>& entries,
                  std::vector<Changes>& changes) {
  const ScopedOption scoped(option, entries);
  const Graph joint = joint_interface(entries);
  const Graph paired = declare_state(joint, {scoped.text});
  for (size_t position = 0; position < joint.signature().outputs.size(); ++position) {
    const std::optional<int> input = paired.signature().outputs[position].updates_input;
    if (!input) continue;
    const std::string& state = joint.signature().inputs[*input].name;
    const std::string& output = joint.signature().outputs[position].name;
    bool is_written = false;
    for (size_t i = 0; i < entries.size(); ++i) {
      const Graph& graph = entries[i].graph;
      if (has_input(graph, state)) changes[i].inputs.insert(state);
      // Every .pt2 model has an "output_0", so that name alone means nothing.
      const bool is_meant = scoped.entry
                                ? scoped.entry == i
                                : entries[i].provenance.format == "onnx" || has_input(graph, state);
      if (!is_meant || std::ranges::count(graph.signature().outputs, output, &Output::name) == 0) {
        continue;
      }
      if (!changes[i].outputs.emplace(output, state).second) {
        fail("--state ", option, ": the output '", output, "' already replaces a state");
      }
      is_written = true;
    }
    if (!is_written) {
      fail("--state ", option, ": no entry point replaces '", state, "' with '", output,
           "'; name the one that does, as in --state ENTRY:INPUT=OUTPUT");
    }
  }
}

void note_states(const EntryGraph& entry, const Changes& changes, States& states) {
  for (const Value argument : entry.graph.body().arguments) {
    const Input& input = entry.graph.signature().inputs[argument.index];
    if (input.initial_state) {
      note_state(states, input.name, *input.initial_state, entry);
    } else if (changes.inputs.contains(input.name)) {
      if (!argument.type().is_static()) {
        fail("the state '", input.name, "' needs fixed sizes, but is ", to_string(argument.type()),
             "; fix them with --dim NAME=N");
      }
      note_state(states, input.name, TensorData::zeros(argument.dtype(), to_ints(argument.shape())),
                 entry);
    }
  }
}

// Finds the stored tensors that the entry point reads and another one writes.
StateNames find_read_states(EntryGraph& entry, States& states) {
  StateNames stored_states;
  bool has_folded = false;
  for (captured::Stored& stored : entry.model->body.stored) {
    const std::string& name = stored.state_name.empty() ? stored.name : stored.state_name;
    if (!states.contains(name) || has_input(entry.graph, name)) continue;
    if (!stored.overlaps.empty()) {
      fail("the state '", name, "' shares memory with '", stored.overlaps,
           "'; clone one of them before exporting");
    }
    if (stored.parameter_name.empty()) {  // a literal, whose values the lowering has seen
      stored.parameter_name = name;
      has_folded = true;
    }
    stored_states[stored.parameter_name] = name;
  }
  if (has_folded) entry.graph = remove_dead_code(lower(*entry.model));

  StateNames read;
  for (const Node* node : autodiff::parameters_of(entry.graph)) {
    const auto state = stored_states.find(node->attributes.text("name"));
    if (state == stored_states.end()) continue;
    note_state(states, state->second, node->attributes.data("data"), entry);
    read.insert(*state);
  }
  return read;
}

class StatefulGraph {
 public:
  StatefulGraph(const Graph& source, const Changes& changes, const States& states)
      : states_(states) {
    Values inputs;
    for (const Value argument : source.body().arguments) {
      const Input& input = source.signature().inputs[argument.index];
      const bool is_state = input.initial_state || changes.inputs.contains(input.name);
      inputs.push_back(is_state ? state(input.name) : graph.add_input(input, argument.type()));
    }
    absl::flat_hash_map<std::string, Value> parameters;
    for (const Node* node : autodiff::parameters_of(source)) {
      const auto found = changes.parameters.find(node->attributes.text("name"));
      if (found != changes.parameters.end()) parameters[found->first] = state(found->second);
    }
    const Values results = autodiff::call_graph(graph, source, inputs, parameters);
    for (size_t i = 0; i < results.size(); ++i) {
      const Output& output = source.signature().outputs[i];
      const auto found = changes.outputs.find(output.name);
      const bool replaces = !output.updates_input && found != changes.outputs.end();
      add_output(replaces ? update(found->second, output.name, results[i]) : output, results[i]);
    }
  }

  Graph graph;

 private:
  Value state(const std::string& name) {
    const auto [value, is_new] = values_.try_emplace(name);
    const TensorData& initial = states_.at(name).initial;
    if (is_new) value->second = graph.add_input({name, initial}, initial.type());
    return value->second;
  }

  Output update(const std::string& name, const std::string& output, Value value) {
    const Value old = state(name);
    if (value.type() != old.type()) {
      fail("the output '", output, "' is ", to_string(value.type()),
           ", so it cannot replace the state '", name, "', which is ", to_string(old.type()));
    }
    return {name, old.index};
  }

  void add_output(const Output& output, Value value) {
    if (output.updates_input && !updated_.insert(*output.updates_input).second) {
      fail("the input '", output.name, "' is already updated, by the model or by another --state");
    }
    graph.add_output(output, value);
  }

  const States& states_;
  absl::flat_hash_map<std::string, Value> values_;
  absl::flat_hash_set<int> updated_;
};

}  // namespace

void align_state_names(std::vector<EntryGraph>& entries) {
  Names taken;
  for (const EntryGraph& entry : entries) {
    const Names inputs(entry.model->body.arguments.begin(), entry.model->body.arguments.end());
    for (const captured::Stored& stored : entry.model->body.stored) {
      if (inputs.contains(stored.state_name)) taken.insert(stored.state_name);
    }
  }
  for (EntryGraph& entry : entries) {
    for (captured::Stored& stored : entry.model->body.stored) {
      if (taken.contains(stored.state_name)) stored.state_name.insert(0, "self.");
    }
  }
}

void share_state(std::vector<EntryGraph>& entries, const std::vector<std::string>& options) {
  std::vector<Changes> changes(entries.size());
  for (const std::string& option : options) add_declared(option, entries, changes);
  States states;
  for_each_entry(
      entries, [&](const EntryGraph& entry, size_t i) { note_states(entry, changes[i], states); });
  for_each_entry(entries, [&](EntryGraph& entry, size_t i) {
    Changes& own = changes[i];
    own.parameters = find_read_states(entry, states);
    if (own.inputs.empty() && own.outputs.empty() && own.parameters.empty()) return;
    entry.graph = std::move(StatefulGraph(entry.graph, own, states).graph);
  });
}

}  // namespace tensmith
