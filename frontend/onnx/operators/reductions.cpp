// Reductions, the positions of extremes, running folds, determinants and losses.

#include <algorithm>

#include "frontend/onnx/operands.h"
#include "frontend/onnx/run_time_axes.h"
#include "frontend/onnx/size_arithmetic.h"
#include "ir/builder.h"
#include "ir/error.h"
#include "ops/determinants.h"
#include "ops/ops.h"

namespace tensmith::onnx {
namespace {

using namespace ops;

// Each takes one axis or more, and keeps them.
using Reducer = Value (*)(Value x, const Ints& axes);

Value reduce_on_call(Reducer reducer, Value x, Value axes, bool keep, bool none_means_all) {
  const Value separated = separate_axes(x, axes, none_means_all && !axes.type().is_static());
  Ints odd_axes;
  for (int64_t axis = 1; axis < separated.rank(); axis += 2) odd_axes.push_back(axis);
  const Value result = squeeze(to(reducer(separated, odd_axes), x.dtype()), odd_axes);
  return keep ? result : squeeze_on_call(result, axes);
}

template <Reducer reducer, int axes_input_since = 18>
Value reduction(Operation& op) {
  const Value x = op.input(0);
  const bool keep = op.flag("keepdims", true);
  const bool none_means_all = !op.flag("noop_with_empty_axes");
  if (const OptionalValue axes = run_time_list(op, 1, "the axes")) {
    return reduce_on_call(reducer, x, *axes, keep, none_means_all);
  }
  Ints axes = axes_of(op, axes_input_since).value_or(Ints{});
  if (none_means_all && axes.empty()) axes = axis_range(0, x.rank());
  // With no axis to reduce, the elementwise parts of the formula still apply.
  if (axes.empty()) return to(squeeze(reducer(unsqueeze(x, 0), {0}), {0}), x.dtype());
  for (int64_t& axis : axes) axis = existing_axis(x, axis);
  std::ranges::sort(axes);
  axes.erase(std::ranges::unique(axes).begin(), axes.end());
  const Value result = to(reducer(x, axes), x.dtype());
  return keep ? result : squeeze(result, axes);
}

Value as_float(Value x) { return is_float(x.dtype()) ? widen(x) : to(x, DType::f64); }

Value total(Value x, const Ints& axes) { return sum(x, axes, true); }
ONNX_OP(ReduceSum, reduction<total, 13>);

Value total_product(Value x, const Ints& axes) { return prod(x, axes, true); }
ONNX_OP(ReduceProd, reduction<total_product>);

// ONNX leaves the mean of no elements open, and ONNX Runtime gives 0.
Value average(Value x, const Ints& axes) {
  return total(as_float(x), axes) / max(reduced_count(x, axes), 1);
}
ONNX_OP(ReduceMean, reduction<average>);

// ONNX defines the extremes of no elements as the primitives do, where PyTorch refuses.
Value greatest(Value x, const Ints& axes) { return prims::reduce(Prim::amax, x, axes); }
ONNX_OP(ReduceMax, reduction<greatest>);

Value least(Value x, const Ints& axes) { return prims::reduce(Prim::amin, x, axes); }
ONNX_OP(ReduceMin, reduction<least>);

Value sum_of_squares(Value x, const Ints& axes) { return total(square(widen(x)), axes); }
ONNX_OP(ReduceSumSquare, reduction<sum_of_squares>);

Value l1_norm(Value x, const Ints& axes) { return total(ops::abs(x), axes); }
ONNX_OP(ReduceL1, reduction<l1_norm>);

Value l2_norm(Value x, const Ints& axes) { return vector_norm(widen(as_float(x)), 2, axes, true); }
ONNX_OP(ReduceL2, reduction<l2_norm>);

Value log_sum(Value x, const Ints& axes) { return ops::log(total(as_float(x), axes)); }
ONNX_OP(ReduceLogSum, reduction<log_sum>);

Value log_sum_exp(Value x, const Ints& axes) { return logsumexp(as_float(x), axes, true); }
ONNX_OP(ReduceLogSumExp, reduction<log_sum_exp>);

template <Value (*find)(Value, std::optional<int64_t>, bool)>
Value position_of_extreme(Operation& op) {
  const Value x = op.input(0);
  const int64_t axis = existing_axis(x, op.integer("axis", 0));
  const bool keep = op.flag("keepdims", true);
  if (!op.flag("select_last_index")) return find(x, axis, keep);
  return Scalar(x.size(axis) - 1) - find(flip(x, {axis}), axis, keep);
}
ONNX_OP(ArgMax, position_of_extreme<argmax>);
ONNX_OP(ArgMin, position_of_extreme<argmin>);

using RunningFold = Value (*)(Value x, int64_t axis, OptionalDType dtype);

Value run_along(Operation& op, RunningFold fold, int identity, Value x, int64_t axis) {
  const bool reverse = op.flag("reverse");
  if (reverse) x = flip(x, {axis});
  if (op.flag("exclusive")) {
    Exprs amounts(2 * (x.rank() - axis));
    amounts[amounts.size() - 2] = 1;
    x = prims::slice_axis(pad(x, amounts, "constant", identity), axis, 0, x.size(axis));
  }
  x = resolved(fold(x, axis, x.dtype()));
  return reverse ? flip(x, {axis}) : x;
}

template <RunningFold fold, int identity>
Value running_fold(Operation& op) {
  const Value x = op.input(0);
  const Value axis = as_scalar(op.input(1), "the axis");
  if (run_time_list(op, 1, "the axis")) {
    return reshape(run_along(op, fold, identity, isolate_axis(x, axis), 1), x.shape());
  }
  return run_along(op, fold, identity, x, existing_axis(x, constant_ints(axis).front()));
}
ONNX_OP(CumSum, running_fold<cumsum, 0>);
ONNX_OP(CumProd, running_fold<cumprod, 1>);

Value lower_det(Operation& op) {
  const Value x = float_input(op);
  return to(determinant(widen(x)), x.dtype());
}
ONNX_OP(Det, lower_det);

template <auto loss>
Value class_loss(Operation& op) {
  const Value scores = float_input(op);
  require_rank_from(scores, 2);
  const std::string name = op.choice("reduction", {"mean", "sum", "none"});
  Reduction reduction = name == "mean" ? Reduction::mean : Reduction::sum;
  if (name == "none") reduction = Reduction::none;
  const auto ignored =
      op.has("ignore_index") ? std::optional(op.integer("ignore_index")) : std::nullopt;
  return loss(scores, index_input(op, 1), op.optional_input(2), reduction, ignored);
}
ONNX_OP(NegativeLogLikelihoodLoss, class_loss<nll_loss>);

Values lower_softmax_cross_entropy(Operation& op) {
  constexpr auto unsmoothed = [](auto... operands) { return cross_entropy(operands...); };
  const Value loss = class_loss<unsmoothed>(op);
  if (op.output_count() == 1) return {loss};
  return {loss, log_softmax(op.input(0), 1)};
}
ONNX_OP(SoftmaxCrossEntropyLoss, lower_softmax_cross_entropy);

}  // namespace
}  // namespace tensmith::onnx
