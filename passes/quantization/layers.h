// Finds the layers of a graph: its products with a stored float weight, and its embedding tables.
// The graph has been through `run_graph_passes`, so batch norms are part of the weights.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "ir/graph.h"

namespace tensmith {

struct Layer {
  enum class Kind : uint8_t { matmul, convolution, embedding };

  // The ONNX node's name or the PyTorch module's path. Later layers of that name add "#2", "#3"...
  std::string name;
  // The largest parameter that the weight is made of, or a digest of a literal.
  std::string source;
  Kind kind = Kind::matmul;
  const Node* node = nullptr;  // a matmul, a convolution or a gather
  int weight_operand = 1;
  bool is_nested = false;  // in a loop or a branch

  Value weight() const { return node->operands[weight_operand]; }
  Value input() const { return node->operands[1 - weight_operand]; }  // of a product
  int64_t depth() const;  // the weights that meet in one sum, or the length of a table's rows
  int64_t columns() const;
};

// In the order in which they run.
std::vector<Layer> find_layers(const Graph& graph);

}  // namespace tensmith
