// Operators that give the same elements under another shape.

#include <algorithm>
#include <cmath>
#include <optional>

#include "frontend/onnx/broadcasting.h"
#include "frontend/onnx/operands.h"
#include "frontend/onnx/run_time_axes.h"
#include "frontend/onnx/size_arithmetic.h"
#include "ir/builder.h"
#include "ir/error.h"
#include "ops/ops.h"

namespace tensmith::onnx {
namespace {

using namespace ops;

// A computed size is taken at face value, which keeps shapes simple. A call checks that it is not a
// 0 that stands for something else.
Expr resolve_known_size(Value x, int64_t axis, const Expr& size, bool zero_copies) {
  if (size == 0 && zero_copies) {
    if (axis >= x.rank()) fail("cannot copy size ", axis, " of ", to_string(x.type()));
    return x.size(axis);
  }
  if (size.is_constant() || (axis < x.rank() && size == x.size(axis))) return size;
  const Expr least = zero_copies && axis < x.rank() ? min(x.size(axis), 1) : 0;
  require(x.graph(), is_at_most(least, size), [&] {
    return concat("cannot reshape ", to_string(x.type()), " when the size ", to_string(size),
                  " is not positive");
  });
  return size;
}

// The entries that are not known may be 0 or -1 on a call. Each gives one new symbol, since
// products of sums would grow exponentially.
Value reshape_on_call(Value x, Values entries, bool zero_copies) {
  Graph& graph = x.graph();
  const auto is_inferred = [](Value entry) { return known_truth(entry < 0) == true; };
  const bool is_all_data = entries.size() > 1 && std::ranges::none_of(entries, is_known);
  const Value count = full(graph, {}, x.type().element_count(), DType::f64);
  Value others = ones(graph, {}, DType::f64);
  Value inferred = zeros(graph, {}, DType::i64);
  for (int64_t axis = 0; axis < std::ssize(entries); ++axis) {
    Value& entry = entries[axis];
    if (is_known(entry)) {
      entry = full(graph, {}, resolve_known_size(x, axis, prims::bind(entry, {}), zero_copies));
    } else if (zero_copies && axis < x.rank()) {
      entry = where(eq(entry, 0), x.size(axis), entry);
    }
    others = others * to(ops::abs(entry), DType::f64);
    inferred = inferred + where(entry < -1, 2, to(entry < 0, DType::i64));
  }
  const Value rest = where(others > 0, ops::floor(count / others), 0);
  require_all((inferred <= 1) & eq(where(inferred > 0, others * rest, others), count), [&] {
    return concat("the shape that the data gives does not fit ", to_string(x.type()));
  });
  const bool has_inferred = std::ranges::any_of(entries, is_inferred);
  Shape shape;
  for (const Value entry : entries) {
    if (is_known(entry)) {
      shape.push_back(prims::bind(entry, {}));
      continue;
    }
    const Value size = has_inferred ? entry : where(entry < 0, to(rest, DType::i64), entry);
    shape.push_back(is_all_data ? chosen_size(size) : prims::bind(size, {.low = 0}));
  }
  return reshape(x, shape);
}

// Whether a computed size is, for some sizes of the inputs, a 0 or a -1 that makes the shape fit.
// Models seldom mean that, so a few sizes are tried; at any other, the call fails.
bool may_stand_for_another(Value x, const Shape& shape, int64_t axis, bool zero_copies) {
  if (shape[axis].is_constant() || shape[axis].bounds().low > 0) return false;
  if (std::ranges::count(shape, Expr(-1)) > 0) return false;
  return std::ranges::any_of(Ints{1, 2, 3, 4, 5, 6, 7, 8, 64}, [&](int64_t sample) {
    const auto value_of = [&](const Expr& size) {
      return static_cast<double>(evaluate(size, [&](const Expr& symbol) {
        return std::clamp(sample, symbol.bounds().low, symbol.bounds().high);
      }));
    };
    double filled = 1;
    for (int64_t i = 0; i < std::ssize(shape); ++i) {
      const bool copies = zero_copies && i < x.rank() && value_of(shape[i]) == 0;
      filled *= value_of(copies ? x.size(i) : shape[i]);
    }
    double count = 1;
    for (const Expr& size : x.shape()) count *= value_of(size);
    const double entry = value_of(shape[axis]);
    if (count <= 0 || entry < -1 || entry > 0) return false;
    return filled < 0 ? std::fmod(count, filled) == 0 : filled == count;
  });
}

Value lower_reshape(Operation& op) {
  const Value x = op.input(0);
  const Value list = op.opset() < 5 ? vector_literal(op.graph(), op.ints("shape")) : op.input(1);
  Values entries = elements_of(list, "the shape");
  const bool zero_copies = !op.flag("allowzero");
  if (!std::ranges::all_of(entries, is_known)) return reshape_on_call(x, entries, zero_copies);
  Shape shape = integers(entries, -1, "the shape");
  for (int64_t axis = 0; axis < std::ssize(shape); ++axis) {
    if (!may_stand_for_another(x, shape, axis, zero_copies)) continue;
    entries[axis] = hidden(entries[axis]);
  }
  if (!std::ranges::all_of(entries, is_known)) return reshape_on_call(x, entries, zero_copies);
  for (int64_t axis = 0; axis < std::ssize(shape); ++axis) {
    shape[axis] = resolve_known_size(x, axis, shape[axis], zero_copies);
  }
  return reshape(x, shape);
}
ONNX_OP(Reshape, lower_reshape);

Value lower_flatten(Operation& op) {
  const Value x = op.input(0);
  int64_t axis = op.integer("axis", 1);
  if (axis != x.rank()) axis = existing_axis(x, axis);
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
  for (const int64_t axis : given.value_or(Ints{})) axes.push_back(existing_axis(x, axis));
  Shape kept;
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    const Expr size = x.size(axis);
    if (axes.empty() ? size != 0 && size.bounds().high <= 1 : std::ranges::count(axes, axis) > 0) {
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

Value lower_expand(Operation& op) { return expand_mutually(op.input(0), shape_in(op.input(1))); }
ONNX_OP(Expand, lower_expand);

}  // namespace
}  // namespace tensmith::onnx
