#include "passes/analysis/axes.h"

#include <algorithm>
#include <numeric>
#include <utility>

namespace tensmith {
namespace {

Ints axes_where_unit_is(bool unit, const Shape& shape) {
  Ints axes;
  for (int64_t axis = 0; axis < std::ssize(shape); ++axis) {
    if ((shape[axis] == 1) == unit) axes.push_back(axis);
  }
  return axes;
}

// The fewest leading axes of each list whose sizes have equal products.
std::optional<AxisGroup> first_group(const Shape& from, const Ints& from_axes, const Shape& to,
                                     const Ints& to_axes) {
  Expr from_count = 1;
  for (int64_t i = 1; i <= std::ssize(from_axes); ++i) {
    from_count = from_count * from[from_axes[i - 1]];
    Expr to_count = 1;
    for (int64_t j = 1; j <= std::ssize(to_axes); ++j) {
      to_count = to_count * to[to_axes[j - 1]];
      if (to_count == from_count) {
        return AxisGroup{{from_axes.begin(), from_axes.begin() + i},
                         {to_axes.begin(), to_axes.begin() + j}};
      }
    }
  }
  return std::nullopt;
}

bool are_neighbours(const Shape& shape, int64_t first, int64_t second) {
  return first < second && std::all_of(
                               shape.begin() + first + 1, shape.begin() + second,
                               [](const Expr& size) { return size == 1; });
}

}  // namespace

Ints identity_axes(int64_t rank) {
  Ints axes(rank);
  std::iota(axes.begin(), axes.end(), 0);
  return axes;
}

Ints inverse(const Ints& axes) {
  Ints result(axes.size());
  for (int64_t i = 0; i < std::ssize(axes); ++i) result[axes[i]] = i;
  return result;
}

std::optional<std::vector<AxisGroup>> axis_groups(const Shape& from, const Shape& to) {
  if (std::ranges::count(from, Expr(0)) != 0) return std::nullopt;
  Ints from_axes = axes_where_unit_is(false, from);
  Ints to_axes = axes_where_unit_is(false, to);
  std::vector<AxisGroup> groups;
  while (!from_axes.empty() || !to_axes.empty()) {
    std::optional<AxisGroup> group = first_group(from, from_axes, to, to_axes);
    if (!group) return std::nullopt;
    from_axes.erase(from_axes.begin(), from_axes.begin() + std::ssize(group->from));
    to_axes.erase(to_axes.begin(), to_axes.begin() + std::ssize(group->to));
    groups.push_back(*std::move(group));
  }
  return groups;
}

std::optional<ReshapeThenTranspose> reshape_first(const Shape& source, const Ints& axes,
                                                  const Shape& result) {
  const Shape transposed = permute(source, axes);
  const auto groups = axis_groups(transposed, result);
  if (!groups) return std::nullopt;

  // For each result axis, the source axis whose place it takes.
  Ints place(result.size(), -1);
  for (const AxisGroup& group : *groups) {
    for (size_t i = 1; i < group.from.size(); ++i) {
      if (!are_neighbours(source, axes[group.from[i - 1]], axes[group.from[i]]))
        return std::nullopt;
    }
    for (const int64_t axis : group.to) place[axis] = axes[group.from[0]];
  }
  // Axes of size 1 could go anywhere. They take the places of the source's own, so that its shape
  // changes least, and any others go first.
  const Ints source_units = axes_where_unit_is(true, transposed);
  const Ints result_units = axes_where_unit_is(true, result);
  for (size_t i = 0; i < std::min(source_units.size(), result_units.size()); ++i) {
    place[result_units[i]] = axes[source_units[i]];
  }

  Ints order = identity_axes(std::ssize(result));
  std::ranges::sort(order, {}, [&](int64_t axis) { return std::pair(place[axis], axis); });
  return ReshapeThenTranspose{permute(result, order), inverse(order)};
}

}  // namespace tensmith
