// Views as index rewrites.
#pragma once

#include <string_view>

#include "ir/graph.h"

namespace tensmith::fusion {

// A counter for each size, named by the prefix and its axis. A size of 1 gives the constant 0.
Exprs counters_over(const Shape& shape, std::string_view prefix);

// Where the element at `index` of a view's result lies in its operand.
Exprs operand_index(const Node& view, const Exprs& index);

// The inverse, for a reshape, a transpose, or a slice from the start in steps of 1.
Exprs result_index(const Node& view, const Exprs& index);

// Where the elements of a chain of views lie in the value behind it.
struct Placement {
  explicit Placement(Value view);

  int64_t stride(int64_t axis) const;  // 0 unless it is a number
  bool varies_along(int64_t axis) const;

  Value base;
  Exprs counters;  // for the view's axes
  Expr position;   // in the base
};

Value without_reshapes(Value value);
Value without_views(Value value);

}  // namespace tensmith::fusion
