// The type rule of each primitive. A rule also validates the operands, attributes and regions in
// full, and words its Error for the author of the model. The caller adds the origin.
#pragma once

#include <vector>

#include "ir/graph.h"

namespace tensmith {

// The types of a node's results. Does not read `node.types`.
std::vector<Type> infer_types(const Node& node);

// Refuses a size that is always negative, and a tensor too large for 64-bit offsets.
void require_valid(const Type& type);

}  // namespace tensmith
