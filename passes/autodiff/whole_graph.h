// A finished graph as a function that can be differentiated, and the graph that `--vjp` compiles.
#pragma once

#include <absl/container/flat_hash_map.h>

#include <string>
#include <vector>

#include "ir/graph.h"

namespace tensmith::autodiff {

// The `parameter` nodes of a graph's body, in order.
std::vector<const Node*> parameters_of(const Graph& graph);

// Emits a copy of `source` into the open region of `target`, and gives a value for each output of
// its signature. `inputs` has one for each input, of the same type. A parameter that is named in
// `parameters` is replaced by that value; the others are copied.
Values call_graph(Graph& target, const Graph& source, const Values& inputs,
                  const absl::flat_hash_map<std::string, Value>& parameters = {});

// A graph that takes the inputs and then a cotangent for each floating-point output, and gives the
// outputs and then the gradients of the named inputs or parameters.
Graph with_gradients(const Graph& graph, const std::vector<std::string>& names);

}  // namespace tensmith::autodiff
