// Slice and Split.

#include <algorithm>
#include <optional>

#include "frontend/onnx/operands.h"
#include "frontend/onnx/run_time_axes.h"
#include "frontend/onnx/size_arithmetic.h"
#include "ir/builder.h"
#include "ir/error.h"
#include "ir/known_values.h"
#include "ops/ops.h"

namespace tensmith::onnx {
namespace {

using namespace ops;

// Going backwards, ONNX Runtime reads the greatest integer of either width as "to the first".
Value backward_end(Value end) { return where(eq(end, INT32_MAX) | eq(end, INT64_MAX), -kFar, end); }

// Only a bound that the data decides becomes a symbol.
Exprs slice_bounds(const Values& elements) {
  Exprs bounds;
  for (const Value bound : elements) {
    bounds.push_back(is_known(bound) ? prims::bind(bound, {})
                                     : prims::bind(clamp(bound, -kFar, kFar), {-kFar, kFar}));
  }
  return bounds;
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

// With axes or steps that only a call gives. Unless the steps are known to be 1, it is a gather.
Value slice_on_call(Operation& op) {
  Value x = op.input(0);
  const Value given_starts = index_input(op, 1);
  require_rank_from(given_starts, 1);
  const Value axes = op.optional_input(3).value_or(prims::iota(op.graph(), given_starts.size(0)));
  const auto spread_over_axes = [&](Value values, int64_t otherwise) {
    return clamp(by_axis(axes, values, x.rank(), otherwise), -kFar, kFar);
  };
  const Value given_steps = op.optional_input(4).value_or(full_like(axes, 1));
  const bool is_view = splat_value(given_steps) == Element(int64_t{1});
  const Value steps = spread_over_axes(given_steps, 1);
  require_all(ne(steps, 0), [] { return "the step of a slice must not be 0"; });

  const Value sizes = sizes_of(x);
  const Value shift = where(steps > 0, 0, -1);
  const auto position = [&](Value bounds, const Operand& low) {
    return minimum(maximum(where(bounds < 0, bounds + sizes, bounds), low), sizes + shift);
  };
  const Value firsts = position(spread_over_axes(given_starts, 0), 0);
  const Value ends = by_axis(axes, index_input(op, 2), x.rank(), kFar);
  const Value stops =
      position(clamp(where(steps > 0, ends, backward_end(ends)), -kFar, kFar), shift);
  const Value lengths = maximum(-floor_divide(firsts - stops, steps), 0);
  for (const int64_t axis : possible_axes(x, axes)) {
    const auto of_axis = [&](Value list) { return ops::select(list, 0, axis); };
    const Expr length = single_integer(of_axis(lengths), 0, "a size");
    x = is_view ? prims::slice_axis(x, axis, single_integer(of_axis(firsts), 0, "a start"), length)
                : take_axis(x, axis,
                            of_axis(firsts) + prims::iota(op.graph(), length) * of_axis(steps));
  }
  return x;
}

Value slice_axes(Value x, const Ints& axes, const Exprs& starts, const Exprs& ends,
                 const Ints& steps) {
  if (starts.size() != axes.size() || ends.size() != axes.size() || steps.size() != axes.size()) {
    fail("the starts, ends, axes and steps of a slice must be equally many");
  }
  wrap_axes(axes, x.rank());
  for (size_t i = 0; i < axes.size(); ++i) {
    x = slice_axis(x, existing_axis(x, axes[i]), starts[i], ends[i],
                   std::clamp(steps[i], -kFar, kFar));
  }
  return x;
}

Value slice_by_inputs(Operation& op) {
  const Value starts = index_input(op, 1);
  const OptionalValue given_axes = op.optional_input(3);
  const OptionalValue given_steps = op.optional_input(4);
  const bool knows_axes =
      given_axes ? !run_time_list(op, 3, "the axes") : starts.type().is_static();
  if (run_time_list(op, 4, "the steps") || !knows_axes) return slice_on_call(op);
  const Ints axes = given_axes ? constant_ints(*given_axes)
                               : axis_range(0, std::ssize(elements_of(starts, "the starts")));
  const Ints steps = given_steps ? constant_ints(*given_steps) : Ints(axes.size(), 1);
  const Exprs firsts = slice_bounds(elements_of(starts, std::ssize(axes), "the starts"));
  Values ends = elements_of(index_input(op, 2), std::ssize(axes), "the ends");
  for (size_t i = 0; i < std::min(ends.size(), steps.size()); ++i) {
    const bool is_computed = is_known(ends[i]) && !is_constant_list(ends[i]);
    if (steps[i] < 0 && !is_computed) ends[i] = backward_end(ends[i]);
  }
  return resolved(slice_axes(op.input(0), axes, firsts, slice_bounds(ends), steps));
}
ONNX_OP(DynamicSlice, slice_by_inputs);

Value lower_slice(Operation& op) {
  if (op.opset() >= 10) return slice_by_inputs(op);
  const Ints starts = op.ints("starts");
  return slice_axes(op.input(0), op.ints("axes", axis_range(0, std::ssize(starts))),
                    to_exprs(starts), to_exprs(op.ints("ends")), Ints(starts.size(), 1));
}
ONNX_OP(Slice, lower_slice);

Exprs split_sizes(Operation& op, const Expr& size) {
  const auto count = static_cast<int64_t>(op.output_count());
  if (count == 0) fail("the node has no outputs");
  if (op.opset() < 13 && !op.ints("split", Ints{}).empty()) return to_exprs(op.ints("split"));
  if (const OptionalValue sizes = op.optional_input(1); sizes && sizes->shape() != Shape{0}) {
    const Value whole = op.opset() < 2 ? to(*sizes, DType::i64) : *sizes;
    return integers(elements_of(whole, count, "the split"), 0, "the split");
  }
  op.require_default("num_outputs", count);
  // Only since opset 18 may the last part be smaller.
  if (op.opset() < 18) return Exprs(count, floor_div(size, count));
  Exprs sizes(count - 1, ceil_div(size, count));
  sizes.push_back(size - (count - 1) * ceil_div(size, count));
  return sizes;
}

Values lower_split(Operation& op) {
  const Value x = op.input(0);
  const int64_t axis = existing_axis(x, op.integer("axis", 0));
  const Exprs sizes = split_sizes(op, x.size(axis));
  if (sizes.size() != op.output_count()) {
    fail("the split has ", sizes.size(), " sizes for ", op.output_count(), " outputs");
  }
  return split_with_sizes(x, sizes, axis);
}
ONNX_OP(Split, lower_split);

}  // namespace
}  // namespace tensmith::onnx
