#include "passes/builders/merged_views.h"

#include <algorithm>

#include "ir/builder.h"
#include "passes/analysis/axes.h"

namespace tensmith::merged {
namespace {

bool is(Prim prim, Value x) { return x.node->prim == prim; }
Value operand(Value x) { return x.node->operands[0]; }

bool moves_only_unit_axes(const Shape& shape, Ints axes) {
  std::erase_if(axes, [&](int64_t axis) { return shape[axis] == 1; });
  return std::ranges::is_sorted(axes);
}

// Two transposes with a reshape between them become one, if the reshape commutes with either.
std::optional<Value> transpose_across_reshape(Value reshaped, const Ints& axes) {
  const Value transposed = operand(reshaped);
  const Value source = operand(transposed);
  const Ints first_axes = transposed.node->attributes.ints("axes");
  if (const auto swapped = reshape_first(source.shape(), first_axes, reshaped.shape())) {
    return transpose(reshape(source, swapped->shape), permute(swapped->axes, axes));
  }
  // The same question, asked of the inverse chain.
  const Shape shape = permute(reshaped.shape(), axes);
  if (const auto swapped = reshape_first(shape, inverse(axes), transposed.shape())) {
    return reshape(transpose(source, permute(first_axes, inverse(swapped->axes))), shape);
  }
  return std::nullopt;
}

// Narrows a slice of a `cat` to the one part that it reads, and gives that part.
std::optional<Value> part_read(const Node& cat, Exprs& starts, const Ints& steps,
                               const Shape& shape) {
  const int64_t axis = cat.attributes.integer("axis");
  const Expr last = starts[axis] + (shape[axis] - 1) * steps[axis];
  const Expr lowest = steps[axis] > 0 ? starts[axis] : last;
  const Expr highest = steps[axis] > 0 ? last : starts[axis];
  Expr offset = 0;
  for (const Value part : cat.operands) {
    if (!provably_less_equal(offset, lowest)) break;
    const Expr end = offset + part.size(axis);
    if (provably_less_equal(highest + 1, end)) {
      starts[axis] = starts[axis] - offset;
      return part;
    }
    offset = end;
  }
  return std::nullopt;
}

// Keeps the cost of one slice constant when concatenations nest deeply.
constexpr int kMaxSliceDepth = 8;

}  // namespace

Value unbroadcast(Value x) { return is(Prim::broadcast, x) ? operand(x) : x; }

std::optional<Value> reshape_broadcast(Value x, const Shape& shape) {
  const Value source = operand(x);
  const auto groups = axis_groups(x.shape(), shape);
  if (!groups) return std::nullopt;
  Shape small = shape;
  for (const AxisGroup& group : *groups) {
    const auto stretched =
        std::ranges::count_if(group.from, [&](int64_t axis) { return source.size(axis) == 1; });
    if (stretched == 0) continue;
    if (stretched != std::ssize(group.from)) return std::nullopt;
    for (const int64_t axis : group.to) small[axis] = 1;
  }
  return broadcast(reshape(source, small), shape);
}

Value reshape(Value x, const Shape& shape) {
  if (is(Prim::reshape, x)) x = operand(x);
  if (x.shape() == shape) return x;
  if (is(Prim::broadcast, x)) {
    if (const auto result = reshape_broadcast(x, shape)) return *result;
  }
  return prims::reshape(x, shape);
}

Value transpose(Value x, const Ints& axes) {
  if (is(Prim::transpose, x)) {
    return transpose(operand(x), permute(x.node->attributes.ints("axes"), axes));
  }
  const Shape shape = permute(x.shape(), axes);
  if (moves_only_unit_axes(x.shape(), axes)) return reshape(x, shape);
  if (is(Prim::broadcast, x)) return broadcast(transpose(operand(x), axes), shape);
  if (is(Prim::reshape, x) && is(Prim::transpose, operand(x))) {
    if (const auto result = transpose_across_reshape(x, axes)) return *result;
  }
  return prims::transpose(x, axes);
}

Value swap_axes(Value x, int64_t a, int64_t b) {
  Ints axes = identity_axes(x.rank());
  std::swap(axes[a < 0 ? a + x.rank() : a], axes[b < 0 ? b + x.rank() : b]);
  return transpose(x, axes);
}

Value broadcast(Value x, const Shape& shape) { return prims::broadcast(unbroadcast(x), shape); }

Value slice(Value x, const Exprs& starts, const Ints& steps, const Shape& shape) {
  Exprs first = starts;
  Ints stride = steps;
  Shape small = shape;
  for (int depth = 0; depth < kMaxSliceDepth; ++depth) {
    const Node& node = *x.node;
    if (node.prim == Prim::slice) {
      const Exprs& inner_starts = node.attributes.exprs("starts");
      const Ints inner_steps = node.attributes.ints("steps");
      for (int64_t axis = 0; axis < x.rank(); ++axis) {
        first[axis] = inner_starts[axis] + first[axis] * inner_steps[axis];
        stride[axis] = small[axis] == 1 ? 1 : stride[axis] * inner_steps[axis];
      }
      x = operand(x);
    } else if (node.prim == Prim::broadcast) {
      x = operand(x);
      for (int64_t axis = 0; axis < x.rank(); ++axis) {
        if (x.size(axis) != 1) continue;
        first[axis] = 0;
        stride[axis] = 1;
        small[axis] = 1;
      }
    } else if (const auto part =
                   node.prim == Prim::cat ? part_read(node, first, stride, small) : std::nullopt) {
      x = *part;
    } else {
      break;
    }
  }
  return broadcast(prims::slice(x, first, stride, small), shape);
}

}  // namespace tensmith::merged
