// Removes work that changes nothing, and gives views one form: a broadcast last, and elementwise
// nodes next to what produces their operand. NaN, infinity and signed zero keep their behaviour.
#pragma once

#include "ir/graph.h"

namespace tensmith {

Graph simplify(const Graph& graph);

}  // namespace tensmith
