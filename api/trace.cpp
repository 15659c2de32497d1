#include "api/trace.h"

#include <absl/cleanup/cleanup.h>

#include "ir/builder.h"
#include "ir/error.h"
#include "ir/rewrite.h"

namespace tensmith::api {
namespace {

thread_local Trace* current_trace = nullptr;

}  // namespace

Trace::Trace() {
  if (current_trace != nullptr) bug("a trace is started inside another");
  open_frame();
  current_trace = this;
}

Trace::~Trace() {
  close_frame();
  current_trace = nullptr;
}

Trace* Trace::current() { return current_trace; }

void Trace::open_frame() { frames_.push_back({std::make_shared<Scope>(this)}); }

void Trace::close_frame() {
  frames_.back().scope->is_open = false;
  frames_.pop_back();
}

Tensor Trace::add_input(Type type) {
  const Value value = graph_.add_input({concat("input", inputs_.size())}, std::move(type));
  return inputs_.emplace_back(wrap(value));
}

void Trace::require_usable(const TensorState& state) const {
  if (state.scope == nullptr) return;
  if (!state.scope->is_open) {
    fail("a traced tensor ", to_string(state.type()),
         " is used after the function that made it has returned; return it from that function, "
         "or write it to a tensor with `assign`");
  }
  if (state.scope->trace != this) {
    fail("a traced tensor ", to_string(state.type()),
         " is used on another thread than the one that traces its function");
  }
}

const Value* Trace::assigned_value(const TensorState& state) const {
  for (size_t depth = frames_.size(); depth-- > 0;) {
    const auto& values = frames_[depth].values;
    if (auto found = values.find(&state); found != values.end()) return &found->second;
  }
  return nullptr;
}

Value Trace::read(const Tensor& tensor) {
  const TensorState& state = Access::state(tensor);
  require_usable(state);
  if (const Value* value = assigned_value(state)) return *value;
  if (state.scope != nullptr) return state.value;

  // Which captures become inputs is known only at the end.
  const auto [entry, is_new] = capture_numbers_.emplace(&state, captures_.size());
  if (is_new) {
    captures_.push_back({{tensor, state.version},
                         prims::parameter(graph_, concat("captured", entry->second), state.data)});
  }
  return captures_[entry->second].parameter;
}

Values Trace::read(const Tensors& tensors) {
  Values values;
  values.reserve(tensors.size());
  for (const Tensor& tensor : tensors) values.push_back(read(tensor));
  return values;
}

Tensor Trace::wrap(Value value) const { return Access::traced(value, frames_.back().scope); }

Tensors Trace::wrap(const Values& values) const {
  Tensors tensors;
  tensors.reserve(values.size());
  for (Value value : values) tensors.push_back(wrap(value));
  return tensors;
}

void Trace::assign(const Tensor& tensor, Value value) {
  read(tensor);  // checks it, and captures a concrete one
  TensorState& state = Access::state(tensor);
  Frame& frame = frames_.back();
  if (state.scope == frame.scope) {
    state.value = value;
  } else if (frame.values.insert_or_assign(&state, value).second) {
    frame.assigned.push_back(tensor);
  }
}

bool Trace::watch(const Tensor& tensor) {
  const TensorState& state = Access::state(tensor);
  watched_.emplace(&state, Snapshot{tensor, state.version});
  return assigned_value(state) == nullptr;
}

Trace::Effects Trace::run_nested(absl::FunctionRef<Tensors(const Tensors&)> function,
                                 const Values& arguments, const Tensors& originals) {
  open_frame();
  const absl::Cleanup close = [this] { close_frame(); };
  const Tensors tensors = wrap(arguments);
  Effects effects{.results = read(function(tensors))};
  for (size_t i = 0; i < originals.size(); ++i) {
    const Value last = read(tensors[i]);
    if (last == arguments[i]) continue;
    if (frames_.back().values.contains(&Access::state(originals[i]))) {
      fail("a function assigns to one tensor ", to_string(last.type()), " under two names");
    }
    assign(originals[i], last);
  }
  effects.assigned = frames_.back().assigned;
  effects.assigned_values = read(effects.assigned);
  return effects;
}

TracedGraph Trace::finish(const Values& results, Captures captures) {
  for (size_t i = 0; i < results.size(); ++i) graph_.add_output({concat("output", i)}, results[i]);
  const auto update = [&](Value input, Value last) {
    graph_.add_output({graph_.signature().inputs[input.index].name, input.index}, last);
  };
  for (size_t i = 0; i < inputs_.size(); ++i) {
    const Value input = graph_.body().arguments[i];
    if (const Value last = read(inputs_[i]); last != input) update(input, last);
  }

  TracedGraph traced;
  absl::flat_hash_map<std::string, int> input_of_parameter;
  for (const auto& [snapshot, parameter] : captures_) {
    const Value last = read(snapshot.tensor);
    const bool varies = last != parameter || captures == Captures::inputs ||
                        (captures == Captures::pristine_parameters && snapshot.version > 0);
    if (!varies) {
      traced.snapshots.push_back(snapshot);
      continue;
    }
    Input description{parameter.node->attributes.text("name")};
    if (captures == Captures::parameters_and_state) {
      description.initial_state = Access::state(snapshot.tensor).data;
    } else {
      traced.captured.push_back(snapshot.tensor);
    }
    const Value input = graph_.add_input(std::move(description), parameter.type());
    input_of_parameter[graph_.signature().inputs.back().name] = input.index;
    if (last != parameter) update(input, last);
  }
  for (const auto& [state, snapshot] : watched_) traced.snapshots.push_back(snapshot);

  traced.graph = rewrite(graph_,
                         [&](Graph& graph, const Node& node, const Values& /*operands*/,
                             const std::vector<Region>& /*regions*/) -> std::optional<Values> {
                           if (node.prim != Prim::parameter) return std::nullopt;
                           auto found = input_of_parameter.find(node.attributes.text("name"));
                           if (found == input_of_parameter.end()) return std::nullopt;
                           return Values{graph.body().arguments[found->second]};
                         });
  return traced;
}

}  // namespace tensmith::api
