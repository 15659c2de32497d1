// Follows a run of the interpreter, node by node. A watcher can keep a number beside each element,
// its shadow, which the interpreter carries through regions with the element.
#pragma once

#include <span>
#include <vector>

#include "ir/graph.h"
#include "ir/strided_view.h"

namespace tensmith::interpreter {

using Tensors = std::vector<TensorData>;

struct Shadowed {
  TensorData value;
  TensorData shadow;  // an f64 for each element; without bytes, they are all 0

  bool has_shadow() const { return shadow.bytes != nullptr; }
};

// One execution of a node without regions. The inputs count as the results of one.
struct Step {
  const Node& node;
  std::span<const Shadowed> operands;
  Evaluator value_of;
};

class Watcher {
 public:
  virtual ~Watcher() = default;

  // The interpreter has no routines of its own.
  virtual Tensors call_routine(const Step& step);
  virtual void cast_shadows(const Step& /*step*/, std::span<Shadowed> /*results*/) {}
  // A branch or a loop is about to follow this.
  virtual void see_predicate(const Node& /*node*/, const Shadowed& /*predicate*/) {}
  // For the inputs' node, and then for each node of the body itself. False ends the run.
  virtual bool see_results(const Node& /*node*/, std::span<const Shadowed> /*results*/,
                           Evaluator /*value_of*/) {
    return true;
  }
};

// Gives nothing if the watcher ends the run.
std::vector<Shadowed> interpret(const Graph& graph, const Tensors& inputs, Watcher& watcher);

Tensors values_of(std::span<const Shadowed> tensors);

}  // namespace tensmith::interpreter
