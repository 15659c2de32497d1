#include "frontend/onnx/run_time_axes.h"

#include "frontend/onnx/broadcasting.h"
#include "frontend/onnx/operands.h"
#include "ir/builder.h"
#include "ir/error.h"
#include "ops/ops.h"

namespace tensmith::onnx {
namespace {

using namespace ops;

int64_t count_of(Value axes) {
  if (!axes.type().is_static()) {
    fail("the result's rank would depend on the length of the axes ", to_string(axes.type()));
  }
  return axes.type().element_count().constant();
}

// As an i64 vector, counted from the first axis.
Value checked_axes(Value axes, int64_t rank) {
  axes = flatten(to(axes, DType::i64));
  require(axes.graph(), is_at_most(axes.size(0), rank), [&] {
    return concat("a tensor of rank ", rank, " has no ", to_string(axes.size(0)), " axes");
  });
  require_all((axes >= -rank) & (axes < rank),
              [&] { return concat("an axis is out of range for rank ", rank); });
  axes = wrap_indices(axes, rank);
  require_all(eq(sum(eq(unsqueeze(axes, 1), axes), {1}), 1), [] { return "an axis is repeated"; });
  return axes;
}

Value is_among(Value axes, int64_t rank) {
  return ne(by_axis(axes, full_like(axes, 1), rank, 0), 0);
}

Value with_sizes_from(Value x, Value sizes) {
  Shape shape;
  for (const Value size : elements_of(sizes, "the shape")) shape.push_back(chosen_size(size));
  return reshape(x, shape);
}

}  // namespace

Value sizes_of(Value x) { return prims::sizes(x.graph(), DType::i64, {x.rank()}, x.shape()); }

Value by_axis(Value axes, Value values, int64_t rank, int64_t otherwise) {
  axes = checked_axes(axes, rank);
  values = conform(flatten(to(values, DType::i64)), axes.shape(), "a list by axis");
  return scatter(full(axes.graph(), {rank}, otherwise, DType::i64), 0, axes, values);
}

Ints possible_axes(Value x, Value axes) {
  if (!is_constant_list(axes)) return axis_range(0, x.rank());
  return wrap_axes(constant_ints(axes), x.rank());
}

Value separate_axes(Value x, Value axes, bool none_means_all) {
  Value named = is_among(axes, x.rank());
  if (none_means_all) named = named | ~any(named);
  const Value sizes = sizes_of(x);
  return with_sizes_from(x, flatten(stack({where(named, 1, sizes), where(named, sizes, 1)}, 1)));
}

Value isolate_axis(Value x, Value axis) {
  axis = checked_axes(axis, x.rank());
  const Value all_axes = prims::iota(x.graph(), x.rank());
  const Value parts = stack({lt(all_axes, axis), eq(all_axes, axis), gt(all_axes, axis)}, 0);
  return with_sizes_from(x, prod(where(parts, sizes_of(x), 1), {1}));
}

Value rejoin_axis(Value isolated, Value x, Value axis) {
  return with_sizes_from(isolated, where(is_among(axis, x.rank()), isolated.size(1), sizes_of(x)));
}

Value squeeze_on_call(Value x, Value axes) {
  const Value kept = logical_not(is_among(axes, x.rank()));
  require_all(kept | eq(sizes_of(x), 1), [&] {
    return concat("cannot squeeze an axis of ", to_string(x.type()), " unless it is 1");
  });
  const Value sizes = masked_select(sizes_of(x), kept);
  return with_sizes_from(x, conform(sizes, {x.rank() - count_of(axes)}, "the shape"));
}

Value unsqueeze_on_call(Value x, Value axes) {
  const Value kept = logical_not(is_among(axes, x.rank() + count_of(axes)));
  // Entry 0 is the size of the new axes.
  const Value sizes = sizes_of(unsqueeze(x, 0));
  return with_sizes_from(x, take_axis(sizes, 0, where(kept, cumsum(kept, 0), 0)));
}

}  // namespace tensmith::onnx
