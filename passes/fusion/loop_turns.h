// Finds the loops that only count, so that the host need not wait for a test in each turn.
#pragma once

#include <optional>

#include "ir/graph.h"

namespace tensmith::fusion {

// How often the body of a `while_loop` runs, if that follows from the sizes.
std::optional<Expr> known_turns(const Node& loop);

}  // namespace tensmith::fusion
