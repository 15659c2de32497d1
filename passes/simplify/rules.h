// The rules of `simplify`, a file per family. Each sees a node that is not yet emitted, with its
// operands already simplified, and gives a simpler equivalent or nothing.
#pragma once

#include <absl/container/flat_hash_set.h>

#include <optional>

#include "ir/graph.h"
#include "passes/simplify/index_formulas.h"

namespace tensmith::rules {

using Simpler = std::optional<Value>;

// What the rules know of the graph being built.
struct Context {
  IndexFormulas formulas;
  absl::flat_hash_set<Value> shared;  // values with more than one user
  // By first part and axis: the parts and the result of the latest concatenation in the body.
  absl::flat_hash_map<std::pair<Value, int64_t>, std::pair<Values, Value>> concatenations;
  // The node being simplified feeds a rounding or a comparison, which magnifies a last-place
  // change.
  bool exact = true;
  int64_t folded = 0;  // for `fold`
};

// Emits a node with one result and no regions, through all the rules.
Value emit(Context& context, Prim prim, const Values& operands, const Attributes& attributes = {});

// Identities of elementwise nodes.
Simpler algebra(Context& context, Prim prim, const Values& operands, const Attributes& attributes);

// Moves an elementwise node above the views of its operands.
Simpler hoist(Context& context, Prim prim, const Values& operands, const Attributes& attributes);

// Views, padding, concatenation, gathers and scatters.
Simpler movement(Context& context, Prim prim, const Values& operands, const Attributes& attributes);

// Reductions, running sums, matrix products and convolutions.
Simpler accumulation(Context& context, Prim prim, const Values& operands,
                     const Attributes& attributes);

// The floating-point values that reach a step function through elementwise nodes and views.
absl::flat_hash_set<Value> find_exact_values(const Graph& graph);

// Whether every element is the number. Zeros of opposite signs differ.
bool is_splat_of(Value x, double number);
bool is_empty(const Shape& shape);

}  // namespace tensmith::rules
