// The plain reference interpreter: the oracle for tests, and the engine of constant folding.
#pragma once

#include <vector>

#include "ir/graph.h"

namespace tensmith {

// Takes every input of the signature and gives every output, state included.
std::vector<TensorData> interpret(const Graph& graph, const std::vector<TensorData>& inputs);

// One node without regions or symbols.
std::vector<TensorData> interpret(const Node& node, const std::vector<TensorData>& operands);

}  // namespace tensmith
