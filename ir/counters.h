// The points of an iteration space, which is a list of counters, and their row-major positions.
#pragma once

#include <span>

#include "ir/kernel.h"
#include "ir/lists.h"

namespace tensmith {

// The parallel ones, then the serial ones.
inline Exprs counters_of(const Stage& stage) { return joined(stage.parallel, stage.serial); }

// How many points there are.
inline Expr count_of(std::span<const Expr> counters) { return product(extents_of(counters)); }

// Of the point that the counters stand for.
inline Expr position_of(std::span<const Expr> counters) {
  return flatten(counters, extents_of(counters));
}

// What each counter is at a position.
inline Substitution point_at(std::span<const Expr> counters, const Expr& position) {
  const Exprs values = unflatten(position, extents_of(counters));
  Substitution point;
  for (size_t axis = 0; axis < counters.size(); ++axis) point[counters[axis]] = values[axis];
  return point;
}

// The parts of an index that is a sum, or else the index itself.
inline Exprs terms_of(const Expr& index) {
  if (index.kind() != Expr::Kind::add) return {index};
  return {index.operands().begin(), index.operands().end()};
}

}  // namespace tensmith
