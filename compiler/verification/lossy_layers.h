// The layers that a library computes more coarsely than its model does, and how.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "compiler/artifact.h"
#include "ir/graph.h"

namespace tensmith {

struct LossyLayer {
  std::string name;
  std::string form;  // such as "int8-static" or "bf16"
  const Node* node = nullptr;
  // The library's form of the node, from values that stand for its operands.
  std::function<Value(const Values&)> build;
  bool is_quantized = false;  // by --quantize, so that --keep-float takes its name
  bool rounds_input = false;  // and not only its weight
};

struct LossyLayers {
  std::vector<LossyLayer> layers;    // in the order in which they run
  std::vector<std::string> unknown;  // the graph's layers that a quantized library's report lacks
};

// The graph is the reference of the library's entry point, after `run_graph_passes`.
LossyLayers find_lossy_layers(const Graph& graph, const Artifact& library, int64_t entry);

}  // namespace tensmith
