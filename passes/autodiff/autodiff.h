// Differentiation and batching of functions over a graph under construction. Each transform traces
// its function once, on fresh arguments, and emits the result into the open region. So transforms
// nest to any order, and a function may use any value in scope, which it treats as a constant.
#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "ir/graph.h"
#include "ops/derivatives.h"

namespace tensmith::autodiff {

using Function = absl::FunctionRef<Values(const Values&)>;

// A tangent or cotangent for each of some values, of that value's type. An absent one is zero.
// Those of integers and booleans are ignored where given, and are zeros where returned.
using ops::Tangents;

struct Dual {
  Values outputs, tangents;
};
// Forward mode. Like `vjp` and `vmap`, it needs at least one input.
Dual jvp(Function function, const Values& inputs, const Tangents& tangents);

class Tape;

// The backward half of a function. Call it any number of times, wherever the outputs are in scope.
class Pullback {
 public:
  explicit Pullback(std::shared_ptr<const Tape> tape) : tape_(std::move(tape)) {}

  const Values& outputs() const;
  // From a cotangent for each output, a gradient for each input.
  Values operator()(const Tangents& cotangents) const;

 private:
  std::shared_ptr<const Tape> tape_;
};
// Reverse mode. Emits the forward half at once.
Pullback vjp(Function function, const Values& inputs);

struct Gradients {
  Values outputs, gradients;
};
// The first output is a float of rank 0. The others are passed along, and not differentiated.
Gradients value_and_grad(Function function, const Values& inputs);

// Maps the function over one axis of each input; an input without an axis is shared. A negative
// axis counts from the end. Every output has the mapped axis first.
Values vmap(Function function, const Values& inputs,
            const std::vector<std::optional<int64_t>>& axes);

// The same value, as a constant to every differentiation.
Value stop_gradient(Value x);

// Gives `function(inputs)`. Reverse mode keeps only its inputs, and computes the rest again.
Values checkpoint(Function function, const Values& inputs);

// Each gives `function(inputs)`, with the rule in place of the derived one, in both modes. The rule
// is traced at once. Differentiating with respect to a value that is used but is not among the
// inputs is an error.
using Rule =
    absl::FunctionRef<Values(const Values& inputs, const Values& outputs, const Values& seeds)>;
// From a tangent for each input, the rule gives one for each output. It is linear in them.
Values custom_jvp(Function function, Rule rule, const Values& inputs);
// From a cotangent for each output, the rule gives one for each input. Forward mode works if the
// rule is linear in them.
Values custom_vjp(Function function, Rule rule, const Values& inputs);

}  // namespace tensmith::autodiff
