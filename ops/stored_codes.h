// What is known of stored codes and their zero points. Zero points that are constants spare a
// product the sums that make up for them.
#pragma once

#include "ir/graph.h"

namespace tensmith::ops {

const Node& node_behind_views(Value x);
bool is_stored_tensor(Value x);  // a view of a parameter or a literal

// Whether stored zero points are integers that are all equal. The readers make literals of those.
bool are_equal_integers(const TensorData& zero_points);

// The same numbers in a type that is not narrow, and as a constant if they are such a literal. It
// comes before they are spread over the codes, since a conversion hides that values repeat.
Value plain_zero_points(Value zero_points);

}  // namespace tensmith::ops
