// Records what a C++ function does with tensors as a core graph.
#pragma once

#include <absl/container/flat_hash_map.h>
#include <absl/functional/function_ref.h>

#include <deque>

#include "api/tensor_state.h"

namespace tensmith::api {

class Trace;

// One run of a user's function. The tensors that it makes are of no use after it.
struct Scope {
  explicit Scope(const Trace* owner) : trace(owner) {}

  const Trace* trace;
  std::atomic<bool> is_open = true;
};

// A concrete tensor whose contents went into a graph.
struct Snapshot {
  Tensor tensor;
  uint64_t version = 0;

  bool is_stale() const { return Access::state(tensor).version != version; }
};

struct TracedGraph {
  Graph graph;
  Tensors captured;  // the inputs that follow the function's own
  std::vector<Snapshot> snapshots;
};

// What becomes of the concrete tensors that a function captures.
enum class Captures : uint8_t {
  inputs,
  parameters,            // but inputs where the function assigns to them
  pristine_parameters,   // likewise, and inputs where anything has ever assigned to them
  parameters_and_state,  // the graph takes only the function's arguments
};

// While it lives, it is its thread's current trace.
class Trace {
 public:
  Trace();
  Trace(const Trace&) = delete;
  Trace& operator=(const Trace&) = delete;
  ~Trace();

  static Trace* current();  // null outside any

  Graph& graph() { return graph_; }
  Tensor add_input(Type type);
  TracedGraph finish(const Values& results, Captures captures);

  // The tensor's value at this point of the function.
  Value read(const Tensor& tensor);
  Values read(const Tensors& tensors);
  Tensor wrap(Value value) const;
  Tensors wrap(const Values& values) const;
  void assign(const Tensor& tensor, Value value);  // which has the tensor's type

  // Notes that the function reads a concrete tensor's bytes. False if those are out of date,
  // because the function has assigned to it.
  bool watch(const Tensor& tensor);

  struct Effects {
    Values results;
    Tensors assigned;  // made outside the function
    Values assigned_values;
  };
  // Runs a function in a scope of its own, on new tensors for the values. Assigning to one of them
  // counts as assigning to its original, if those are given. No assignment takes effect outside.
  Effects run_nested(absl::FunctionRef<Tensors(const Tensors&)> function, const Values& arguments,
                     const Tensors& originals = {});

 private:
  struct Frame {
    std::shared_ptr<Scope> scope;
    Tensors assigned;  // made outside this frame, in order of their first assignment
    absl::flat_hash_map<const TensorState*, Value> values;  // of those
  };
  struct Capture {
    Snapshot snapshot;
    Value parameter;
  };

  void open_frame();
  void close_frame();
  const Value* assigned_value(const TensorState& state) const;
  void require_usable(const TensorState& state) const;

  Graph graph_;
  std::deque<Frame> frames_;  // from the outermost
  Tensors inputs_;
  std::vector<Capture> captures_;
  absl::flat_hash_map<const TensorState*, size_t> capture_numbers_;
  absl::flat_hash_map<const TensorState*, Snapshot> watched_;
};

}  // namespace tensmith::api
