// Gathers and scatters. A negative index counts from the end, and every index is checked.

#include <optional>
#include <vector>

#include "frontend/onnx/operands.h"
#include "ir/builder.h"
#include "ir/error.h"
#include "ops/ops.h"

namespace tensmith::onnx {
namespace {

using namespace ops;

Value lower_gather(Operation& op) {
  const Value x = op.input(0);
  const Value indices = index_input(op, 1);
  const int64_t axis = checked_axis(op.integer("axis", 0), x.rank());
  // One known index is a view, which is how sizes are picked from a shape.
  if (indices.rank() <= 1 && indices.type().element_count() == 1) {
    if (const std::optional<Exprs> known = known_integers(indices)) {
      const Value picked = ops::select(x, axis, known->front());
      return indices.rank() == 0 ? picked : unsqueeze(picked, axis);
    }
  }
  return take_axis(x, axis, wrap_indices(indices, x.size(axis)));
}
ONNX_OP(Gather, lower_gather);

Value lower_gather_elements(Operation& op) {
  const Value x = op.input(0);
  const int64_t axis = checked_axis(op.integer("axis", 0), x.rank());
  return gather(x, axis, wrap_indices(index_input(op, 1), x.size(axis)));
}
ONNX_OP(GatherElements, lower_gather_elements);

// An index for each leading axis of `x`: positions for the batch axes, and then the columns of
// `indices`.
std::vector<OptionalValue> coordinates(Value x, Value indices, int64_t batch_rank) {
  require_rank_from(indices, 1);
  const Expr depth = indices.size(-1);
  if (batch_rank < 0 || batch_rank >= indices.rank() || !depth.is_constant() ||
      depth.constant() < 1 || depth.constant() > x.rank() - batch_rank) {
    fail("cannot index ", to_string(x.type()), " by ", to_string(indices.type()), " with ",
         batch_rank, " batch axes");
  }
  const Shape points = sizes_between(indices, 0, indices.rank() - 1);
  std::vector<OptionalValue> result;
  for (int64_t axis = 0; axis < batch_rank; ++axis) {
    require(x.graph(), is_equal(x.size(axis), points[axis]), [&] {
      return concat("the batch axes of ", to_string(x.type()), " and ", to_string(indices.type()),
                    " differ");
    });
    result.emplace_back(prims::positions(x.graph(), points, axis));
  }
  for (const Value column : unbind(indices, -1)) result.emplace_back(column);
  return result;
}

Value lower_gather_nd(Operation& op) {
  const Value x = op.input(0);
  return ops::index(x, coordinates(x, index_input(op, 1), op.integer("batch_dims", 0)));
}
ONNX_OP(GatherND, lower_gather_nd);

bool accumulates(Operation& op) { return op.choice("reduction", {"none", "add"}) == "add"; }

Value lower_scatter_nd(Operation& op) {
  const Value x = op.input(0);
  const Value updates = of_one_type({x, op.input(2)})[1];
  return index_put(x, coordinates(x, index_input(op, 1), 0), updates, accumulates(op));
}
ONNX_OP(ScatterND, lower_scatter_nd);

Value lower_scatter_elements(Operation& op) {
  const Value x = op.input(0);
  const Value updates = of_one_type({x, op.input(2)})[1];
  const int64_t axis = checked_axis(op.integer("axis", 0), x.rank());
  const Value indices = wrap_indices(index_input(op, 1), x.size(axis));
  return accumulates(op) ? scatter_add(x, axis, indices, updates)
                         : scatter(x, axis, indices, updates);
}
ONNX_OP(ScatterElements, lower_scatter_elements);
ONNX_OP(Scatter, lower_scatter_elements);

ONNX_OP(NonZero, [](Operation& op) { return transpose(nonzero(op.input(0)), 0, 1); });

}  // namespace
}  // namespace tensmith::onnx
