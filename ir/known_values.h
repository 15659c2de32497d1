// What is known of a value's contents at compile time. Parameters are never known.
#pragma once

#include <optional>

#include "ir/graph.h"

namespace tensmith {

// Integer and boolean tensors up to this many elements carry symbolic values.
constexpr int64_t kMaxSymbolicElements = 64;

// The elements of a small integer or boolean tensor, in row-major order.
std::optional<Exprs> symbolic_values(Value value);

// The one element that fills the whole tensor, seen through views.
std::optional<Element> splat_value(Value value);

}  // namespace tensmith
