// Operators that give the same elements, or some of them, under another shape.

#include <algorithm>
#include <optional>

#include "frontend/onnx/operands.h"
#include "ir/builder.h"
#include "ir/error.h"
#include "ops/ops.h"

namespace tensmith::onnx {
namespace {

using namespace ops;

// Beyond any real size, yet safe to compute with. Models write "no bound" as an extreme int64.
constexpr int64_t kFar = int64_t{1} << 48;

// Any entry may be 0 or -1 on a call, so each size selects among its meanings.
Shape resolve_shape_from_data(Value x, Shape shape, bool zero_copies) {
  Expr others = 1;
  Expr inferred = 0;
  for (int64_t axis = 0; axis < std::ssize(shape); ++axis) {
    Expr& size = shape[axis];
    if (zero_copies && axis < x.rank()) size = size + is_equal(size, 0) * x.size(axis);
    others = others * max(size, -size);
    inferred = inferred + is_less(size, 0);
  }
  const Expr count = x.type().element_count();
  for (Expr& size : shape) {
    size = max(size, 0) + is_less(size, 0) * max(floor_div(count, others), 0);
  }
  require(x.graph(), min(is_at_most(inferred, 1), is_equal(product(shape), count)), [&] {
    return concat("the shape that the data gives does not fit ", to_string(x.type()));
  });
  return shape;
}

// A computed size is taken at face value, which keeps shapes simple. A call checks that it is not a
// 0 that stands for something else.
Shape resolve_known_shape(Value x, Shape shape, bool zero_copies) {
  for (int64_t axis = 0; axis < std::ssize(shape); ++axis) {
    Expr& size = shape[axis];
    if (size == 0 && zero_copies) {
      if (axis >= x.rank()) fail("cannot copy size ", axis, " of ", to_string(x.type()));
      size = x.size(axis);
    }
    if (size.is_constant() || (axis < x.rank() && size == x.size(axis))) continue;
    const Expr least = zero_copies && axis < x.rank() ? min(x.size(axis), 1) : 0;
    require(x.graph(), is_at_most(least, size), [&] {
      return concat("cannot reshape ", to_string(x.type()), " when the size ", to_string(size),
                    " is not positive");
    });
  }
  return shape;
}

Value lower_reshape(Operation& op) {
  const Value x = op.input(0);
  const Shape shape = integers(op.input(1), -1, "the shape");
  const bool zero_copies = !op.flag("allowzero");
  return reshape(x, known_integers(op.input(1)) ? resolve_known_shape(x, shape, zero_copies)
                                                : resolve_shape_from_data(x, shape, zero_copies));
}
ONNX_OP(Reshape, lower_reshape);

Value lower_flatten(Operation& op) {
  const Value x = op.input(0);
  int64_t axis = op.integer("axis", 1);
  if (axis != x.rank()) axis = checked_axis(axis, x.rank());
  return prims::reshape(
      x, {product(sizes_between(x, 0, axis)), product(sizes_between(x, axis, x.rank()))});
}
ONNX_OP(Flatten, lower_flatten);

// Without axes, the result's rank would depend on whether a dynamic size is 1.
Value lower_squeeze(Operation& op) {
  Value x = op.input(0);
  const std::optional<Ints> given = axes_of(op, 13);
  Ints axes;
  for (const int64_t axis : given.value_or(Ints{})) axes.push_back(checked_axis(axis, x.rank()));
  Shape kept;
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    const Expr size = x.size(axis);
    if (axes.empty() ? size == 1 : std::ranges::count(axes, axis) > 0) {
      require(op.graph(), is_equal(size, 1), [&] {
        return concat("cannot squeeze axis ", axis, " of ", to_string(x.type()), " unless it is 1");
      });
      x = restate_axis(x, axis, 1);
      continue;
    }
    kept.push_back(size);
    if (!axes.empty()) continue;
    require(op.graph(), 1 - is_equal(size, 1), [&] {
      return concat("cannot squeeze ", to_string(x.type()), " without axes when ", to_string(size),
                    " is 1; name the axes in the model, or fix the size");
    });
  }
  return prims::reshape(x, kept);
}
ONNX_OP(Squeeze, lower_squeeze);

Value lower_unsqueeze(Operation& op) {
  const Value x = op.input(0);
  const std::optional<Ints> axes = axes_of(op, 13);
  if (!axes) fail("the axes are required");
  Shape shape = x.shape();
  for (const int64_t axis : wrap_axes(*axes, x.rank() + std::ssize(*axes))) {
    shape.insert(shape.begin() + axis, 1);
  }
  return prims::reshape(x, shape);
}
ONNX_OP(Unsqueeze, lower_unsqueeze);

Value lower_transpose(Operation& op) {
  const Value x = op.input(0);
  Ints reversed = axis_range(0, x.rank());
  std::ranges::reverse(reversed);
  return permute(x, op.ints("perm", reversed));
}
ONNX_OP(Transpose, lower_transpose);

// Both sides broadcast: a 1 in the shape keeps the tensor's size.
Value lower_expand(Operation& op) {
  const Value x = op.input(0);
  Shape shape = integers(op.input(1), 0, "the shape");
  for (int64_t back = 1; back <= std::min(x.rank(), std::ssize(shape)); ++back) {
    Expr& wanted = shape[shape.size() - back];
    const Expr size = x.size(-back);
    if (size == 1 || wanted.is_constant()) continue;
    require(op.graph(), max(is_equal(wanted, size), is_equal(wanted, 1)), [&] {
      return concat("cannot expand the size ", to_string(size), " of ", to_string(x.type()), " to ",
                    to_string(wanted));
    });
    wanted = size;
  }
  return broadcast_to(x, broadcast_shapes(op.graph(), x.shape(), shape));
}
ONNX_OP(Expand, lower_expand);

Exprs slice_bounds(Operation& op, const std::string& name, size_t position) {
  if (op.opset() < 10) return to_exprs(op.ints(name));
  Value bounds = to(index_input(op, position), DType::i64);
  if (!known_integers(bounds)) bounds = clamp(bounds, -kFar, kFar);
  return integers(bounds, {}, concat("the ", name));
}

// A bound as a position in [low, high].
Expr slice_position(const Expr& bound, const Expr& size, const Expr& low, const Expr& high) {
  if (bound.is_constant() && bound.constant() >= kFar) return high;
  if (bound.is_constant() && bound.constant() <= -kFar) return min(low, high);
  return min(max(bound + is_less(bound, 0) * size, low), high);
}

Value slice_axis(Value x, int64_t axis, const Expr& start, const Expr& end, int64_t step) {
  if (step == 0) fail("the step of a slice must not be 0");
  const Expr size = x.size(axis);
  const Expr last = step > 0 ? size : size - 1;
  const Expr first = slice_position(start, size, 0, last);
  const Expr stop = slice_position(end, size, step > 0 ? 0 : -1, last);
  const Expr distance = max(step > 0 ? stop - first : first - stop, 0);
  return prims::slice_axis(x, axis, max(first, 0), ceil_div(distance, std::abs(step)), step);
}

Value lower_slice(Operation& op) {
  Value x = op.input(0);
  const Exprs starts = slice_bounds(op, "starts", 1);
  const Exprs ends = slice_bounds(op, "ends", 2);
  Ints axes = axis_range(0, std::ssize(starts));
  Ints steps(starts.size(), 1);
  if (op.opset() < 10) {
    axes = op.ints("axes", axes);
  } else {
    if (const OptionalValue given = op.optional_input(3)) axes = constant_ints(*given, "the axes");
    if (const OptionalValue given = op.optional_input(4))
      steps = constant_ints(*given, "the steps");
  }
  if (ends.size() != starts.size() || axes.size() != starts.size() ||
      steps.size() != starts.size()) {
    fail("the starts, ends, axes and steps of a slice must be equally many");
  }
  wrap_axes(axes, x.rank());
  for (size_t i = 0; i < axes.size(); ++i) {
    x = slice_axis(x, checked_axis(axes[i], x.rank()), starts[i], ends[i],
                   std::clamp(steps[i], -kFar, kFar));
  }
  return x;
}
ONNX_OP(Slice, lower_slice);

Exprs split_sizes(Operation& op, const Expr& size) {
  if (op.opset() < 13 && op.has("split")) return to_exprs(op.ints("split"));
  if (const OptionalValue sizes = op.optional_input(1)) return integers(*sizes, 0, "the split");
  const auto count = static_cast<int64_t>(op.output_count());
  if (count == 0) fail("the node has no outputs");
  op.require_default("num_outputs", count);
  // Only since opset 18 may the last part be smaller.
  if (op.opset() < 18) return Exprs(count, floor_div(size, count));
  Exprs sizes(count - 1, ceil_div(size, count));
  sizes.push_back(size - (count - 1) * ceil_div(size, count));
  return sizes;
}

Values lower_split(Operation& op) {
  const Value x = op.input(0);
  const int64_t axis = checked_axis(op.integer("axis", 0), x.rank());
  const Exprs sizes = split_sizes(op, x.size(axis));
  if (sizes.size() != op.output_count()) {
    fail("the split has ", sizes.size(), " sizes for ", op.output_count(), " outputs");
  }
  return split_with_sizes(x, sizes, axis);
}
ONNX_OP(Split, lower_split);

}  // namespace
}  // namespace tensmith::onnx
