// Moves elementwise nodes above views. Above a broadcast there are fewer elements to compute, and
// above a reshape or a transpose the node can join the kernel that produces its operand.
#include <algorithm>

#include "ir/known_values.h"
#include "passes/analysis/axes.h"
#include "passes/builders/merged_views.h"
#include "passes/simplify/rules.h"

namespace tensmith::rules {
namespace {

// Keeps the cost of one node constant when views do not merge.
constexpr int kMaxViews = 4;

bool is_broadcast(Value x) { return x.node->prim == Prim::broadcast; }

bool is_reordering(Value x) {
  return x.node->prim == Prim::reshape || x.node->prim == Prim::transpose;
}

Simpler above_broadcasts(Context& context, Prim prim, const Values& operands,
                         const Attributes& attributes) {
  const Shape& shape = operands[0].shape();
  Shape small(shape.size(), 1);
  for (const Value operand : operands) {
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      if (merged::unbroadcast(operand).shape()[axis] != 1) small[axis] = shape[axis];
    }
  }
  if (small == shape) return std::nullopt;
  Values narrowed;
  for (const Value operand : operands) {
    narrowed.push_back(merged::broadcast(operand, small));
    // The other users of a broadcast's operand are not known here.
    context.shared.insert(narrowed.back());
  }
  return merged::broadcast(emit(context, prim, narrowed, attributes), shape);
}

bool starts_short_chain(Value view) {
  for (int depth = 0; depth <= kMaxViews; ++depth) {
    if (!is_reordering(view)) return true;
    view = view.node->operands[0];
  }
  return false;
}

// The other operands are broadcasts, which take the inverse view at no cost.
Simpler above_view(Context& context, Value view, Prim prim, const Values& operands,
                   const Attributes& attributes) {
  const Value source = view.node->operands[0];
  const bool transposes = view.node->prim == Prim::transpose;
  const Ints axes = transposes ? view.node->attributes.ints("axes") : Ints{};
  Values moved;
  for (const Value operand : operands) {
    if (operand == view) {
      moved.push_back(source);
    } else if (transposes) {
      moved.push_back(merged::transpose(operand, inverse(axes)));
    } else if (!is_broadcast(operand)) {
      moved.push_back(merged::reshape(operand, source.shape()));
    } else if (const auto reshaped = merged::reshape_broadcast(operand, source.shape())) {
      moved.push_back(*reshaped);
    } else {
      return std::nullopt;
    }
  }
  const Value result = emit(context, prim, moved, attributes);
  return transposes ? merged::transpose(result, axes) : merged::reshape(result, view.shape());
}

}  // namespace

Simpler hoist(Context& context, Prim prim, const Values& operands, const Attributes& attributes) {
  Values dense;
  for (const Value operand : operands) {
    if (!is_broadcast(operand) && std::ranges::count(dense, operand) == 0) dense.push_back(operand);
  }
  if (dense.empty()) return above_broadcasts(context, prim, operands, attributes);
  // A constant of one element needs no broadcast, and is as free to move as one.
  std::erase_if(dense, [](Value x) { return splat_value(x).has_value(); });
  if (dense.size() != 1) return std::nullopt;
  const Value view = dense[0];
  if (!is_reordering(view) || context.shared.contains(view) || !starts_short_chain(view)) {
    return std::nullopt;
  }
  return above_view(context, view, prim, operands, attributes);
}

}  // namespace tensmith::rules
