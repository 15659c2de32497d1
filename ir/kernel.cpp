#include "ir/kernel.h"

#include <limits>

#include "ir/error.h"

namespace tensmith {

void substitute_in(Stage& stage, const Substitution& replacements) {
  for_each_op(stage, [&](Op& op) {
    op.index = substitute(op.index, replacements);
    for (Expr& term : op.guard) term = substitute(term, replacements);
  });
}

Expr extent_of(const Expr& counter) {
  return counter.is_constant() ? Expr(1) : counter.extent().value_or(1);
}

Shape extents_of(std::span<const Expr> counters) {
  Shape extents;
  for (const Expr& counter : counters) extents.push_back(extent_of(counter));
  return extents;
}

Expr flatten(std::span<const Expr> index, std::span<const Expr> shape) {
  Expr position = 0;
  for (size_t axis = 0; axis < index.size(); ++axis) {
    position = position * shape[axis] + index[axis];
  }
  return position;
}

Exprs unflatten(const Expr& position, std::span<const Expr> shape) {
  Exprs index(shape.size());
  size_t outermost = 0;
  while (outermost < shape.size() && shape[outermost] == 1) ++outermost;
  Expr rest = position;
  for (size_t axis = shape.size(); axis-- > outermost;) {
    index[axis] = axis == outermost ? rest : mod(rest, shape[axis]);
    if (axis != outermost) rest = floor_div(rest, shape[axis]);
  }
  return index;
}

Element identity_of(Prim combiner, DType dtype) {
  const bool floating = is_float(dtype);
  if (combiner == Prim::add) return floating ? Element(0.0) : Element(int64_t{0});
  if (combiner == Prim::mul) return floating ? Element(1.0) : Element(int64_t{1});
  if (combiner != Prim::maximum && combiner != Prim::minimum) {
    bug(name_of(combiner), " cannot fold");
  }
  const bool lowest = combiner == Prim::maximum;
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  if (floating) return lowest ? -kInfinity : kInfinity;
  if (dtype == DType::boolean) return int64_t{lowest ? 0 : 1};
  const uint64_t ones = ~uint64_t{0} >> (64 - bit_width(dtype));
  if (!is_signed(dtype)) return static_cast<int64_t>(lowest ? 0 : ones);
  const auto highest = static_cast<int64_t>(ones >> 1);
  return lowest ? -highest - 1 : highest;
}

}  // namespace tensmith
