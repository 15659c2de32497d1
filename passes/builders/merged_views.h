// Builds views that merge with the views below them. A chain ends up short, with any broadcast
// last.
#pragma once

#include <optional>

#include "ir/graph.h"

namespace tensmith::merged {

Value reshape(Value x, const Shape& shape);
Value transpose(Value x, const Ints& axes);
Value swap_axes(Value x, int64_t a, int64_t b);  // they may count from the end
Value broadcast(Value x, const Shape& shape);
Value slice(Value x, const Exprs& starts, const Ints& steps, const Shape& shape);

// The operand of a broadcast; any other value itself.
Value unbroadcast(Value x);

// A reshaped broadcast as a broadcast, unless the reshape merges a stretched axis with a real one.
std::optional<Value> reshape_broadcast(Value x, const Shape& shape);

}  // namespace tensmith::merged
