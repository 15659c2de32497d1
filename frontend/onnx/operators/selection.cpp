// Operators that choose elements or positions by their values.

#include <optional>

#include "frontend/onnx/operands.h"
#include "ir/builder.h"
#include "ir/error.h"
#include "ops/ops.h"
#include "ops/scatter_reduce.h"
#include "ops/searching.h"
#include "ops/sorting.h"

namespace tensmith::onnx {
namespace {

using namespace ops;

Values lower_top_k(Operation& op) {
  const Value x = op.input(0);
  const int64_t axis = existing_axis(x, op.integer("axis", -1));
  const Expr k = op.opset() < 10 ? op.integer("k") : single_integer(op.input(1), 0, "k");
  op.ignore("sorted");  // any order will do for 0
  const bool largest = op.flag("largest", true);
  if (k != 1 || !largest) return topk(x, k, axis, largest);
  const Value position = argmax(x, axis, true);
  return {gather(x, axis, position), position};
}
ONNX_OP(TopK, lower_top_k);

Values lower_unique(Operation& op) {
  Graph& graph = op.graph();
  const Value x = op.has("axis") ? op.input(0) : flatten(op.input(0));
  const int64_t axis = existing_axis(x, op.integer("axis", 0));
  const Values found = unique(x, axis);
  const Value groups = found[1];
  const Value counts = found[2];
  const Value firsts = reduce_into(full_like(counts, x.size(axis)),
                                   prims::iota(graph, x.size(axis)), {groups}, "amin", true);
  if (op.flag("sorted", true)) return {found[0], firsts, groups, counts};
  const Value order = argsort(firsts);
  const Value ranks = scatter(full_like(order, 0), 0, order, prims::iota(graph, order.size(0)));
  return {take_axis(found[0], axis, order), take_axis(firsts, 0, order),
          take_axis(ranks, 0, groups), take_axis(counts, 0, order)};
}
ONNX_OP(Unique, lower_unique);

// The axis ends where the condition does, and the condition where the axis does.
Value lower_compress(Operation& op) {
  const Value x = op.has("axis") ? op.input(0) : flatten(op.input(0));
  const int64_t axis = existing_axis(x, op.integer("axis", 0));
  require_boolean(op.input(1));
  const Value condition = slice(flatten(op.input(1)), 0, {}, x.size(axis));
  return take_axis(x, axis, true_positions(condition).front());
}
ONNX_OP(Compress, lower_compress);

Value lower_one_hot(Operation& op) {
  const Value indices = op.input(0);
  const Expr depth = single_integer(to(op.input(1), DType::i64), 0, "the depth");
  const Value values = conform(op.input(2), {2}, "the off and on values");
  const int64_t axis = wrap_axis(op.integer("axis", -1), indices.rank() + 1);
  const Value classes = along_axis(prims::iota(op.graph(), depth), axis, indices.rank() + 1);
  const Value is_on = eq(unsqueeze(wrap_indices(to(indices, DType::i64), depth), axis), classes);
  return where(is_on, ops::select(values, 0, 1), ops::select(values, 0, 0));
}
ONNX_OP(OneHot, lower_one_hot);

Value lower_reverse_sequence(Operation& op) {
  const Value x = op.input(0);
  require_rank_from(x, 2);
  const int64_t batch_axis = op.flag("batch_axis", true) ? 1 : 0;
  const int64_t time_axis = op.flag("time_axis") ? 1 : 0;
  if (batch_axis == time_axis) fail("batch_axis and time_axis must differ");
  const Value given = conform(to(index_input(op, 1), DType::i64), {x.size(batch_axis)}, "lengths");
  require_all((given >= 0) & (given <= x.size(time_axis)),
              [] { return "sequence_lens must lie between 0 and the length of the input"; });
  const Value lengths = along_axis(given, batch_axis, x.rank());
  const Value times = along_axis(prims::iota(op.graph(), x.size(time_axis)), time_axis, x.rank());
  const Value sources = where(times < lengths, lengths - 1 - times, times);
  return gather(x, time_axis, broadcast_to(sources, x.shape()));
}
ONNX_OP(ReverseSequence, lower_reverse_sequence);

}  // namespace
}  // namespace tensmith::onnx
