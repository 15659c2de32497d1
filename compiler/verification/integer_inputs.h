// Tells from a graph what its integer inputs mean, so that values made up for them are valid.
#pragma once

#include <cstdint>
#include <vector>

#include "ir/graph.h"

namespace tensmith {

struct IntegerUse {
  Exprs limits;  // as an index, it must be below each of these
  bool is_mask = false;
};

// One for each input that a caller passes. The graph has no composites or scans, and is folded.
std::vector<IntegerUse> find_integer_uses(const Graph& graph);

}  // namespace tensmith
