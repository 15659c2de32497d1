// Pad. A negative amount crops.

#include <optional>
#include <string>

#include "frontend/onnx/operands.h"
#include "frontend/onnx/run_time_axes.h"
#include "ir/builder.h"
#include "ir/error.h"
#include "ops/ops.h"

namespace tensmith::onnx {
namespace {

using namespace ops;

// From all the low amounts and then all the high ones, to pairs from the last axis backwards.
Exprs pad_amounts(const Exprs& pads, const Ints& axes, int64_t rank) {
  if (pads.size() != 2 * axes.size()) {
    fail("cannot pad ", axes.size(), " axes by ", pads.size(), " amounts; each takes two");
  }
  wrap_axes(axes, rank);
  Exprs amounts(2 * rank);
  for (size_t i = 0; i < axes.size(); ++i) {
    const int64_t pair = 2 * (rank - 1 - checked_axis(axes[i], rank));
    amounts[pair] = pads[i];
    amounts[pair + 1] = pads[i + axes.size()];
  }
  while (!amounts.empty() && amounts.back() == 0 && amounts[amounts.size() - 2] == 0) {
    amounts.resize(amounts.size() - 2);
  }
  return amounts;
}

Value pad_by(Value x, const Exprs& amounts, const std::string& mode, Value fill) {
  if (mode == "reflect") return pad(x, amounts, "reflect");
  if (mode == "edge") return pad(x, amounts, "replicate");
  if (mode == "wrap") return pad(x, amounts, "circular");
  if (const std::optional<TensorData> data = constant_data(fill)) {
    return pad(x, amounts, "constant",
               std::visit([](auto number) { return Scalar(number); }, data->at(0)));
  }
  return where(pad(ones(x.graph(), x.shape(), DType::boolean), amounts), pad(x, amounts), fill);
}

// Brings positions into [0, size).
Value fold_back(Value positions, Value size, const std::string& mode) {
  if (mode == "edge") return clamp(positions, 0, size - 1);
  if (mode == "wrap") return ops::remainder(positions, size);
  const Value period = maximum(2 * (size - 1), 1);
  const Value phase = ops::remainder(positions, period);
  return minimum(phase, period - phase);
}

// A gather, so that the new size is one symbol: products of sums of amounts grow exponentially.
Value pad_axis_on_call(Value x, int64_t axis, Value low, Value high, const std::string& mode,
                       Value fill) {
  const Expr old_size = x.size(axis);
  const Value first = maximum(-low, 0);
  const Value kept = Scalar(old_size) - first - maximum(-high, 0);
  const Value size = Scalar(old_size) + low + high;
  require_all(mode == "constant" ? kept >= 0 : (kept > 0) | (eq(kept, 0) & eq(size, 0)), [&] {
    return concat("cannot pad axis ", axis, ": too few elements remain after cropping");
  });
  const Value positions =
      prims::iota(x.graph(), integers(size, 0, "the padded size").front()) - maximum(low, 0);
  if (mode != "constant") return take_axis(x, axis, first + fold_back(positions, kept, mode));
  const Exprs none(x.rank());
  const Value ending_in_fill = prims::pad(x, fill, none, with_size(none, axis, 1));
  const Value is_inside = (positions >= 0) & (positions < kept);
  return take_axis(ending_in_fill, axis, where(is_inside, first + positions, old_size));
}

Value pad_on_call(Operation& op, const std::string& mode, Value fill) {
  Value x = op.input(0);
  const Value axes = op.optional_input(3).value_or(prims::iota(op.graph(), x.rank()));
  const Value sides = reshape(clamp(to(index_input(op, 1), DType::i64), -kFar, kFar), {2, -1});
  const Value lows = by_axis(axes, ops::select(sides, 0, 0), x.rank(), 0);
  const Value highs = by_axis(axes, ops::select(sides, 0, 1), x.rank(), 0);
  for (const int64_t axis : possible_axes(x, axes)) {
    x = pad_axis_on_call(x, axis, ops::select(lows, 0, axis), ops::select(highs, 0, axis), mode,
                         fill);
  }
  return x;
}

Value lower_pad(Operation& op) {
  const Value x = op.input(0);
  const std::string mode = op.choice("mode", {"constant", "reflect", "edge", "wrap"});
  Ints axes = axis_range(0, x.rank());
  if (op.opset() < 11) {
    return pad_by(x, pad_amounts(to_exprs(op.ints("pads")), axes, x.rank()), mode,
                  prims::constant(op.graph(), x.dtype(), op.number("value", 0)));
  }
  const Value given = op.optional_input(2).value_or(zeros(op.graph(), {}, x.dtype()));
  const Value fill = as_scalar(of_one_type({x, given})[1], "the constant value");
  const std::optional<Exprs> pads = known_integers(index_input(op, 1));
  if (run_time_list(op, 3, "the axes") || !pads) return pad_on_call(op, mode, fill);
  if (const OptionalValue named = op.optional_input(3)) axes = constant_ints(*named);
  return pad_by(x, pad_amounts(*pads, axes, x.rank()), mode, fill);
}
ONNX_OP(Pad, lower_pad);

}  // namespace
}  // namespace tensmith::onnx
