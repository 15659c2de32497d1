// Arithmetic on permutations of axes, and on how a reshape regroups them.
#pragma once

#include <optional>
#include <vector>

#include "ir/type.h"

namespace tensmith {

Ints identity_axes(int64_t rank);
Ints inverse(const Ints& axes);

// Item i of the result is items[axes[i]], as in `transpose`. Transposing by p and then by q is
// transposing by permute(p, q).
template <class Items>
Items permute(const Items& items, const Ints& axes) {
  Items result;
  result.reserve(axes.size());
  for (const int64_t axis : axes) result.push_back(items[axis]);
  return result;
}

// Axes of a reshape's operand and of its result that hold the same elements.
struct AxisGroup {
  Ints from, to;
};

// The smallest such groups, in order, leaving out axes of size 1. Nothing for an empty tensor, or
// if the element counts are not visibly equal.
std::optional<std::vector<AxisGroup>> axis_groups(const Shape& from, const Shape& to);

struct ReshapeThenTranspose {
  Shape shape;
  Ints axes;
};

// The equivalent of transposing a tensor of shape `source` by `axes` and then reshaping it to
// `result`. Nothing if the reshape merges axes that are not neighbours in the source.
std::optional<ReshapeThenTranspose> reshape_first(const Shape& source, const Ints& axes,
                                                  const Shape& result);

}  // namespace tensmith
