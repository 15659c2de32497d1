// Scaled dot-product attention, as a composite named "attention".
#pragma once

#include <optional>

#include "ops/scalar.h"

namespace tensmith::ops {

// On [..., heads, length, features] tensors. A boolean mask is true where a query may attend, and
// a float mask is added to the scores. A query that may attend to nothing gives zeros.
// With dropout it is no composite, and a backward pass keeps the weights and their mask.
Value attention(Value query, Value key, Value value, OptionalValue mask, bool is_causal,
                std::optional<double> scale, bool grouped_heads, double dropout_p = 0);

// The same arguments, but for the values: the products of the queries and the keys, scaled and
// masked, in the compute type.
Value attention_scores(Value query, Value key, OptionalValue mask, bool is_causal,
                       std::optional<double> scale, bool grouped_heads);
Value masked_scores(Value scores, Value mask);  // by either kind of mask

}  // namespace tensmith::ops
