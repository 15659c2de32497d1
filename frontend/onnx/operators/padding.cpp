// Pad, in which a negative amount crops, and CenterCropPad.

#include <algorithm>
#include <optional>
#include <string>

#include "frontend/onnx/operands.h"
#include "frontend/onnx/run_time_axes.h"
#include "frontend/onnx/size_arithmetic.h"
#include "ir/builder.h"
#include "ir/error.h"
#include "ops/ops.h"

namespace tensmith::onnx {
namespace {

using namespace ops;

// Amounts as `ops::pad` takes them: pairs, from the last axis backwards.
class Amounts {
 public:
  explicit Amounts(int64_t rank) : rank_(rank) {}

  void set(int64_t axis, const Expr& low, const Expr& high) {
    const auto pair = static_cast<size_t>(2 * (rank_ - 1 - axis));
    pairs_.resize(std::max(pairs_.size(), pair + 2));
    pairs_[pair] = low;
    pairs_[pair + 1] = high;
  }
  const Exprs& pairs() const { return pairs_; }

 private:
  int64_t rank_;
  Exprs pairs_;
};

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

// Whether `pad_by` serves. It reflects or wraps only once, and reflects before it crops.
bool takes_copies(const Expr& size, const Expr& low, const Expr& high, const std::string& mode) {
  if (mode == "constant") return true;
  if (min(low, high).bounds().high < 0) return false;
  if (mode == "wrap") return provably_less_equal(max(low, high), max(size, 1));
  return mode == "edge" || !provably_less_equal(size, max(low, high));
}

// Brings positions into [0, size).
Value fold_back(Value positions, Value size, const std::string& mode) {
  if (mode == "edge") return clamp(positions, 0, size - 1);
  if (mode == "wrap") return ops::remainder(positions, size);
  const Value period = maximum(2 * (size - 1), 1);
  const Value phase = ops::remainder(positions, period);
  return minimum(phase, period - phase);
}

// The new size is one symbol, since products of sums of amounts grow exponentially.
Value pad_axis_on_call(Value x, int64_t axis, Value low, Value high, const std::string& mode,
                       Value fill) {
  const Expr old_size = x.size(axis);
  const Value first = maximum(-low, 0);
  const Value kept = Scalar(old_size) - first - maximum(-high, 0);
  const Value size = Scalar(old_size) + low + high;
  require_all(mode == "constant" ? kept >= 0 : (kept > 0) | (eq(kept, 0) & eq(size, 0)), [&] {
    return concat("cannot pad axis ", axis, ": too few elements remain after cropping");
  });
  const auto bound = [](Value amount) { return single_integer(amount, 0, "a padded size"); };
  const Value before = maximum(low, 0);
  if (mode != "constant") {
    const Value positions = prims::iota(x.graph(), bound(size)) - before;
    return take_axis(x, axis, first + fold_back(positions, kept, mode));
  }
  const Value cropped = prims::slice_axis(x, axis, bound(first), bound(kept));
  return pad_axis(cropped, axis, bound(before), bound(size) - bound(before) - bound(kept), fill);
}

// `pads` holds the low amount of each of the axes, and then the high ones.
Value pad_axes(Value x, const Ints& axes, const Values& pads, const std::string& mode, Value fill) {
  wrap_axes(axes, x.rank());
  const auto bounded = [](Value amount) {
    return is_known(amount) ? amount : clamp(amount, -kFar, kFar);
  };
  Amounts amounts(x.rank());
  for (size_t i = 0; i < axes.size(); ++i) {
    const int64_t axis = existing_axis(x, axes[i]);
    const Values pair = {pads[i], pads[i + axes.size()]};
    if (std::ranges::all_of(pair, is_known)) {
      const Exprs known = integers(pair, {}, "the pads");
      if (known == Exprs{0, 0}) continue;
      if (takes_copies(x.size(axis), known[0], known[1], mode)) {
        amounts.set(axis, known[0], known[1]);
        continue;
      }
    }
    x = pad_axis_on_call(x, axis, bounded(pair[0]), bounded(pair[1]), mode, fill);
  }
  return resolved(pad_by(x, amounts.pairs(), mode, fill));
}

Value lower_pad(Operation& op) {
  const Value x = op.input(0);
  const std::string mode = op.choice("mode", {"constant", "reflect", "edge", "wrap"});
  Ints axes = axis_range(0, x.rank());
  if (op.opset() < 11) {
    const Value pads =
        vector_literal(op.graph(), op.ints(op.has("paddings") ? "paddings" : "pads"));
    return pad_axes(x, axes, elements_of(pads, 2 * x.rank(), "the pads"), mode,
                    prims::constant(op.graph(), x.dtype(), op.number("value", 0)));
  }
  const Value given = op.optional_input(2).value_or(zeros(op.graph(), {}, x.dtype()));
  const Value fill = as_scalar(of_one_type({x, given})[1], "the constant value");
  Value pads = index_input(op, 1);
  if (pads.rank() == 2 && pads.size(0) == 1) pads = flatten(pads);
  if (const OptionalValue unknown = run_time_list(op, 3, "the axes")) {
    const Value sides = reshape(pads, {2, unknown->type().element_count()});
    pads = cat({by_axis(*unknown, ops::select(sides, 0, 0), x.rank(), 0),
                by_axis(*unknown, ops::select(sides, 0, 1), x.rank(), 0)},
               0);
  } else if (const OptionalValue named = op.optional_input(3)) {
    axes = constant_ints(*named);
  }
  return pad_axes(x, axes, elements_of(pads, 2 * std::ssize(axes), "the pads"), mode, fill);
}
ONNX_OP(Pad, lower_pad);

// The larger half of an odd difference is cropped, or added, at the end.
Value lower_center_crop_pad(Operation& op) {
  Value x = op.input(0);
  const Ints axes = op.ints("axes", axis_range(0, x.rank()));
  wrap_axes(axes, x.rank());
  const Exprs sizes =
      integers(elements_of(op.input(1), std::ssize(axes), "the shape"), 0, "the shape");
  for (size_t i = 0; i < axes.size(); ++i) {
    const int64_t axis = existing_axis(x, axes[i]);
    const Expr kept = min(x.size(axis), sizes[i]);
    const Expr missing = sizes[i] - kept;
    x = prims::slice_axis(x, axis, floor_div(x.size(axis) - kept, 2), kept);
    x = pad_axis(x, axis, floor_div(missing, 2), missing - floor_div(missing, 2));
  }
  return x;
}
ONNX_OP(CenterCropPad, lower_center_crop_pad);

}  // namespace
}  // namespace tensmith::onnx
