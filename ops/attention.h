// Scaled dot-product attention, as a composite named "attention".
#pragma once

#include <optional>

#include "ops/scalar.h"

namespace tensmith::ops {

// On [..., heads, length, features] tensors. A boolean mask is true where a query may attend, and
// a float mask is added to the scores. A query that may attend to nothing gives zeros.
Value attention(Value query, Value key, Value value, OptionalValue mask, bool is_causal,
                std::optional<double> scale, bool grouped_heads);

}  // namespace tensmith::ops
