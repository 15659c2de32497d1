// Draws that a number names, in place of their position in the graph. In one call, two draws from
// the same stream are equal. The instance's seed and counter count as they do for `rand`.
#pragma once

#include <optional>

#include "ops/scalar.h"

namespace tensmith::ops {

using RandomStream = std::optional<uint32_t>;  // without one, a draw is new

Value uniform_from(RandomStream stream, Graph& graph, const Shape& shape, DType dtype);
Value normal_from(RandomStream stream, Graph& graph, const Shape& shape, DType dtype);

}  // namespace tensmith::ops
