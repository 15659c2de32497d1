// Connectionist temporal classification, as one scan over time. A sequence of n labels has 2n + 1
// states: its labels, with a blank before, between and after them.
#include <limits>

#include "ir/builder.h"
#include "ir/error.h"
#include "ops/arithmetic.h"
#include "ops/creation.h"
#include "ops/derivatives.h"
#include "ops/indexing.h"
#include "ops/logic.h"
#include "ops/losses.h"
#include "ops/padding.h"
#include "ops/promotion.h"
#include "ops/reductions.h"
#include "ops/registration.h"
#include "ops/shapes.h"
#include "ops/transcendental.h"
#include "ops/views.h"

namespace tensmith::ops {
namespace {

// log(total) + shift, whose derivative is 0 rather than NaN where no path arrives.
Value log_of_paths(Value total, Value shift) {
  const Value none = eq(total, 0);
  return where(none, -infinity, log(where(none, 1, total)) + shift);
}

Value finite_shift(Value peak) { return detach(where(eq(peak, -infinity), 0, peak)); }

// What the state `steps` before each holds, in [N, states].
Value earlier_state(Value x, int64_t steps, const Scalar& fill) {
  return pad(x, {steps, -steps}, "constant", fill);
}

Value length_vector(Graph& /*graph*/, Value lengths) {
  if (!is_integer(lengths.dtype())) {
    fail("expected lengths of an integer type, but got ", to_string(lengths.type()));
  }
  return flatten(to(lengths, DType::i64));
}

Value length_vector(Graph& graph, const Exprs& lengths) {
  return prims::sizes(graph, DType::i64, {std::ssize(lengths)}, lengths);
}

// The class of each state, [N, 2 * longest + 1]. The targets are rows, or lie end to end.
Value state_classes(Value targets, Value lengths, int64_t blank) {
  Graph& graph = targets.graph();
  if (!is_integer(targets.dtype()) || targets.rank() < 1 || targets.rank() > 2) {
    fail("expected a vector or a matrix of class indices, but got ", to_string(targets.type()));
  }
  const auto message = [&] {
    return concat("the target lengths do not fit the targets ", to_string(targets.type()));
  };
  require_all((lengths >= 0) & (lengths <= targets.size(-1)), message);
  Value starts = prims::iota(graph, lengths.size(0)) * targets.size(-1);
  if (targets.rank() == 1) {
    require_all(eq(sum(lengths), targets.size(0)), message);
    starts = cumsum(lengths, 0) - lengths;
  } else {
    agree(graph, targets.size(0), lengths.size(0), message);
  }
  const Expr longest = largest_size(lengths);
  const Value state = prims::iota(graph, 2 * longest + 1);
  const Value label = trunc_divide(state, 2);
  const Value is_label = eq(state & 1, 1) & (label < unsqueeze(lengths, 1));
  // The blank goes in front of the targets.
  return take_axis(pad(flatten(to(targets, DType::i64)), {1, 0}, "constant", blank), 0,
                   where(is_label, unsqueeze(starts, 1) + label + 1, 0));
}

// `x` is [time, N, classes]. Gives the losses, and the log-probability of being in each state at
// each time, [N, time, states]. Both are in the compute type.
Values ctc_paths(Value x, Value targets, Value input_lengths, Value target_lengths, int64_t blank,
                 bool zero_infinity) {
  Graph& graph = x.graph();
  require_float(x, "take the loss of");
  require_rank(x, 3, "log-probabilities");
  x = widen(x);
  require(graph, min(is_at_most(0, blank), is_less(blank, x.size(2))),
          [&] { return concat("the blank ", blank, " is not a class of ", to_string(x.type())); });
  input_lengths = conform(input_lengths, {x.size(1)}, "input lengths");
  target_lengths = conform(target_lengths, {x.size(1)}, "target lengths");
  require_all((input_lengths >= 0) & (input_lengths <= x.size(0)),
              [&] { return concat("the input lengths do not fit ", to_string(x.type())); });

  const Value classes = state_classes(targets, target_lengths, blank);
  const Value state = prims::iota(graph, classes.size(1));
  const Value last = unsqueeze(target_lengths * 2, 1);
  const Value may_skip = ne(classes, earlier_state(classes, 2, blank));
  const Value is_within =
      along_axis(prims::iota(graph, x.size(0)), 0, 3) < unsqueeze(input_lengths, 1);
  const Value emitted =
      gather(x, 2, broadcast_to(classes, with_size(x.shape(), 2, classes.size(1))));
  const Value start = where(eq(state, 0), full_like(classes, 0, x.dtype()), -infinity);
  const Values paths = prims::scan(
      graph, x.size(0), {start}, {where(state <= last, emitted, -infinity), is_within},
      [&](const Values& now) {
        const Value stay = now[0];
        const Value step = earlier_state(stay, 1, -infinity);
        const Value skip = where(may_skip, earlier_state(stay, 2, -infinity), -infinity);
        const Value shift = finite_shift(maximum(stay, maximum(step, skip)));
        const Value total = exp(stay - shift) + exp(step - shift) + exp(skip - shift);
        const Value next = where(now[2], log_of_paths(total, shift) + now[1], stay);
        return Values{next, next};
      });
  const Value ends = where(eq(state, last) | eq(state, last - 1), paths[0], -infinity);
  const Value shift = finite_shift(reduce(Prim::amax, ends, {1}, true));
  const Value losses = -log_of_paths(sum(exp(ends - shift), {1}, true), shift);

  // PyTorch's gradient is that for the logits of a log_softmax: it has the probabilities added. For
  // an infinite loss it is NaN.
  const Value factor = where(isinf(losses), zero_infinity ? 0 : not_a_number, full_like(losses, 1));
  const Value mass = sum(exp(where(is_within, x, -infinity)), {0, 2});
  return {with_derivative_of(flatten(losses) + mass * flatten(factor), flatten(losses)),
          detach(transpose(paths[1], 0, 1))};
}

template <class Lengths>
Values ctc_loss_and_paths(Value x, Value targets, const Lengths& input_lengths,
                          const Lengths& target_lengths, int64_t blank, bool zero_infinity) {
  const Value inputs = length_vector(x.graph(), input_lengths);
  const Values results =
      ctc_paths(x, targets, inputs, length_vector(x.graph(), target_lengths), blank, zero_infinity);
  return {to(results[0], x.dtype()), to(results[1], x.dtype())};
}

// The mean is of each loss divided by the length of its target.
template <class Lengths>
Value ctc_loss(Value x, Value targets, const Lengths& input_lengths, const Lengths& target_lengths,
               int64_t blank, int64_t reduction, bool zero_infinity) {
  const Value lengths = length_vector(x.graph(), target_lengths);
  const Value inputs = length_vector(x.graph(), input_lengths);
  const bool is_batch = x.rank() != 2;
  Value losses =
      ctc_paths(is_batch ? x : unsqueeze(x, 1), targets, inputs, lengths, blank, zero_infinity)[0];
  if (zero_infinity) losses = where(eq(losses, infinity), 0, losses);
  if (reduction_of(reduction) == Reduction::mean) losses = losses / maximum(lengths, 1);
  return to(reduce_losses(is_batch ? losses : squeeze(losses, {0}), reduction_of(reduction)),
            x.dtype());
}

#define CTC(lengths)                                                       \
  "(Tensor log_probs, Tensor targets, " lengths " input_lengths, " lengths \
  " target_lengths, int blank=0, "
ATEN_OP(ctc_loss<Exprs>,
        "ctc_loss.IntList" CTC("int[]") "int reduction=1, bool zero_infinity=False)");
ATEN_OP(ctc_loss<Value>,
        "ctc_loss.Tensor" CTC("Tensor") "int reduction=1, bool zero_infinity=False)");
ATEN_OP(ctc_loss_and_paths<Exprs>,
        "_ctc_loss" CTC("int[]") "bool zero_infinity=False) -> (Tensor, Tensor)");
ATEN_OP(ctc_loss_and_paths<Value>,
        "_ctc_loss.Tensor" CTC("Tensor") "bool zero_infinity=False) -> (Tensor, Tensor)");

}  // namespace
}  // namespace tensmith::ops
