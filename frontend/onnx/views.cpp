// Operators that give the same elements under another shape.

#include <algorithm>
#include <optional>

#include "frontend/onnx/operands.h"
#include "frontend/onnx/run_time_axes.h"
#include "ir/builder.h"
#include "ir/error.h"
#include "ops/ops.h"

namespace tensmith::onnx {
namespace {

using namespace ops;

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
  if (const OptionalValue axes = run_time_list(op, 1, "the axes")) return squeeze_on_call(x, *axes);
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
  if (const OptionalValue axes = run_time_list(op, 1, "the axes"))
    return unsqueeze_on_call(x, *axes);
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

}  // namespace
}  // namespace tensmith::onnx
