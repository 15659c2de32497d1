// Views as index rewrites: where an element of a view lies in the value behind it.
#pragma once

#include <string_view>

#include "ir/graph.h"

namespace tensmith {

// A counter for each size, named by the prefix and its axis. A size of 1 gives the constant 0.
Exprs counters_over(const Shape& shape, std::string_view prefix);

// Where the element at `index` of a view's result lies in its operand.
Exprs operand_index(const Node& view, const Exprs& index);

// The inverse, for a reshape, a transpose, or a slice from the start in steps of 1.
Exprs result_index(const Node& view, const Exprs& index);

// Where the elements of a chain of views lie in the value behind it.
struct Placement {
  explicit Placement(Value view);

  // An axis may count from the end.
  const Expr& counter(int64_t axis) const;
  int64_t stride(int64_t axis) const;  // 0 unless it is a number
  bool varies_along(int64_t axis) const;
  // Whether the axis shows each element that many times in a row.
  bool repeats_in_runs(int64_t axis, int64_t length) const;

  Value base;
  Exprs counters;  // for the view's axes
  Expr position;   // in the base
};

// Whether each element of an index is its own position on the axis, which may count from the end.
bool counts_along(Value index, int64_t axis);

}  // namespace tensmith
