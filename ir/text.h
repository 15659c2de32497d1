// The text form of the core graph. Parsing what was printed gives an equal graph.
#pragma once

#include <string>
#include <string_view>

#include "ir/graph.h"

namespace tensmith {

struct PrintOptions {
  bool origins = true;
  // False leaves out the contents of parameters and large literals, which then parse as zeros.
  bool weights = true;
};

std::string to_string(const Graph& graph, const PrintOptions& options = {});
Graph parse_graph(std::string_view text);

}  // namespace tensmith
