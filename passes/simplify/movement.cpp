// Views, padding, concatenation, gathers and scatters.
#include <algorithm>

#include "ir/builder.h"
#include "passes/analysis/axes.h"
#include "passes/builders/merged_views.h"
#include "passes/simplify/rules.h"

namespace tensmith::rules {
namespace {

Simpler pad(const Values& operands, const Attributes& attributes) {
  const Value x = operands[0];
  if (!is_empty(x.shape())) return std::nullopt;
  Shape shape = x.shape();
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    shape[axis] = attributes.exprs("low")[axis] + shape[axis] + attributes.exprs("high")[axis];
  }
  return merged::broadcast(merged::reshape(operands[1], Shape(shape.size(), 1)), shape);
}

// A list that grows, and is joined each time, extends what was joined before. Its copies then take
// a linear number of kernels.
Simpler cat(Context& context, const Values& operands, int64_t axis) {
  Values parts = operands;
  std::erase_if(parts, [&](Value part) { return part.size(axis) == 0; });
  if (parts.empty()) return std::nullopt;
  if (parts[0].graph().in_region()) return prims::cat(parts, axis);
  auto& [earlier, joined] = context.concatenations[{parts[0], axis}];
  Values pieces = parts;
  if (!earlier.empty() && std::ranges::mismatch(earlier, parts).in1 == earlier.end()) {
    pieces.erase(pieces.begin() + 1, pieces.begin() + std::ssize(earlier));
    pieces[0] = joined;
  }
  earlier = parts;
  return joined = prims::cat(pieces, axis);
}

// An index of the form `start + step * position` on one axis of the result, or a constant one.
struct Walk {
  Expr start;
  int64_t step = 1;
  std::optional<int64_t> axis;
};

std::optional<Walk> as_walk(const Expr& formula, const Exprs& positions) {
  Walk walk{.start = formula};
  for (int64_t axis = 0; axis < std::ssize(positions); ++axis) {
    if (positions[axis].is_constant() || !depends_on(formula, positions[axis])) continue;
    const auto step = stride_along(formula, positions[axis]);
    if (walk.axis || !step || !step->is_constant() || *step == 0) return std::nullopt;
    walk = {substitute(formula, {{positions[axis], 0}}), step->constant(), axis};
  }
  return walk;
}

bool stays_within(const Walk& walk, const Expr& count, const Expr& size) {
  const Expr last = walk.start + (count - 1) * walk.step;
  return provably_less_equal(0, walk.step > 0 ? walk.start : last) &&
         provably_less_equal((walk.step > 0 ? last : walk.start) + 1, size);
}

// Indices that each walk their own axis of the result, provably in range, select a view.
Simpler gather(Context& context, const Values& operands) {
  const Value x = operands[0];
  const Shape& shape = operands[1].shape();
  const Exprs positions = IndexFormulas::positions(shape);
  Exprs starts;
  Ints steps;
  Ints destinations;
  Shape sliced;
  Shape small(shape.size(), 1);
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    const auto formula = context.formulas.of(operands[axis + 1]);
    const auto walk = formula ? as_walk(*formula, positions) : std::nullopt;
    if (!walk) return std::nullopt;
    const int64_t destination = walk->axis.value_or(-1);
    const Expr count = destination < 0 ? 1 : shape[destination];
    if (!stays_within(*walk, count, x.size(axis))) return std::nullopt;
    if (destination >= 0) {
      if (std::ranges::count(destinations, destination) != 0) return std::nullopt;  // a diagonal
      small[destination] = count;
    }
    starts.push_back(walk->start);
    steps.push_back(walk->step);
    destinations.push_back(destination);
    sliced.push_back(count);
  }
  Ints order = identity_axes(x.rank());
  std::ranges::sort(order, {}, [&](int64_t axis) { return std::pair(destinations[axis], axis); });
  const Value ordered = merged::transpose(merged::slice(x, starts, steps, sliced), order);
  return merged::broadcast(merged::reshape(ordered, small), shape);
}

}  // namespace

Simpler movement(Context& context, Prim prim, const Values& operands,
                 const Attributes& attributes) {
  const Value x = operands[0];
  switch (prim) {
    case Prim::reshape:
      return merged::reshape(x, attributes.exprs("shape"));
    case Prim::transpose:
      return merged::transpose(x, attributes.ints("axes"));
    case Prim::broadcast:
      return merged::broadcast(x, attributes.exprs("shape"));
    case Prim::slice:
      return merged::slice(x, attributes.exprs("starts"), attributes.ints("steps"),
                           attributes.exprs("shape"));
    case Prim::pad:
      return pad(operands, attributes);
    case Prim::cat:
      return cat(context, operands, attributes.integer("axis"));
    case Prim::gather:
      return gather(context, operands);
    case Prim::scatter:
      if (is_empty(operands[1].shape())) return x;
      return std::nullopt;
    default:
      return std::nullopt;
  }
}

}  // namespace tensmith::rules
