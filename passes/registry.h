// The graph passes by name, for `tensmith opt` and for stage dumps.
#pragma once

#include <span>
#include <string_view>

#include "ir/graph.h"

namespace tensmith {

struct Pass {
  std::string_view name;
  std::string_view description;  // one line
  Graph (*run)(const Graph& graph);
  bool (*has_work)(const Graph& graph) = nullptr;  // if that can be told faster than by running
};

std::span<const Pass> graph_passes();

// An unknown name is an Error that lists the known ones.
const Pass& find_pass(std::string_view name);

}  // namespace tensmith
