// Gathers and scatters. A negative index counts from the end, and every index is checked.

#include <optional>
#include <string>
#include <vector>

#include "frontend/onnx/operands.h"
#include "frontend/onnx/size_arithmetic.h"
#include "ir/builder.h"
#include "ir/error.h"
#include "ops/ops.h"
#include "ops/scatter_reduce.h"

namespace tensmith::onnx {
namespace {

using namespace ops;

Value lower_gather(Operation& op) {
  const Value x = op.input(0);
  const Value indices = index_input(op, 1);
  const int64_t axis = existing_axis(x, op.integer("axis", 0));
  // One known index is a view, which is how sizes are picked from a shape.
  if (indices.rank() <= 1 && indices.type().element_count() == 1) {
    if (const std::optional<Exprs> known = known_integers(indices)) {
      const Value picked = ops::select(x, axis, known->front());
      return resolved(indices.rank() == 0 ? picked : unsqueeze(picked, axis));
    }
  }
  return take_axis(x, axis, wrap_indices(indices, x.size(axis)));
}
ONNX_OP(Gather, lower_gather);

Value lower_gather_elements(Operation& op) {
  const Value x = op.input(0);
  const int64_t axis = existing_axis(x, op.integer("axis", 0));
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

// `positions` has an index for each axis of x, in the updates' shape.
Value combine_at(Operation& op, Value x, Value updates, const Values& positions) {
  const std::string name = op.choice("reduction", {"none", "add", "mul", "max", "min"});
  if (name == "add") return reduce_into(x, updates, positions, "sum", true);
  return reduce_into(x, updates, positions, name == "mul" ? "prod" : "a" + name, true);
}

Value lower_scatter_nd(Operation& op) {
  const Value x = op.input(0);
  const Value updates = of_one_type({x, op.input(2)})[1];
  Value indices = index_input(op, 1);
  require_rank_from(indices, 1);
  const int64_t point_rank = indices.rank() - 1;
  if (!indices.size(-1).is_constant()) {
    const Expr depth = x.rank() + point_rank - updates.rank();
    indices = conform(indices, with_size(indices.shape(), point_rank, depth), "indices");
  }
  const std::vector<OptionalValue> columns = coordinates(x, indices, 0);
  if (op.text("reduction", "none") == "none") return resolved(index_put(x, columns, updates));

  const int64_t depth = std::ssize(columns);
  const Shape points = sizes_between(indices, 0, point_rank);
  const Shape shape = join(points, sizes_between(x, depth, x.rank()));
  Values positions;
  for (int64_t axis = 0; axis < depth; ++axis) {
    const Value column = wrap_indices(ops::select(indices, -1, axis), x.size(axis));
    positions.push_back(
        prims::broadcast(prims::reshape(column, join(points, Shape(x.rank() - depth, 1))), shape));
  }
  for (int64_t axis = point_rank; axis < std::ssize(shape); ++axis) {
    positions.push_back(prims::positions(op.graph(), shape, axis));
  }
  return combine_at(op, x, conform(updates, shape, "updates"), positions);
}
ONNX_OP(ScatterND, lower_scatter_nd);

Value lower_scatter_elements(Operation& op) {
  const Value x = op.input(0);
  const int64_t axis = existing_axis(x, op.integer("axis", 0));
  const Value indices = wrap_indices(index_input(op, 1), x.size(axis));
  const Value updates = of_one_type({x, op.input(2)})[1];
  if (op.text("reduction", "none") == "none") return resolved(scatter(x, axis, indices, updates));
  const Values positions = scatter_positions(x, axis, indices);
  return combine_at(op, x, scatter_updates(updates, x.dtype(), positions[0]), positions);
}
ONNX_OP(ScatterElements, lower_scatter_elements);
ONNX_OP(Scatter, lower_scatter_elements);

Value lower_tensor_scatter(Operation& op) {
  const Value cache = op.input(0);
  const int64_t axis = existing_axis(cache, op.integer("axis", -2));
  if (axis == 0) fail("the axis must not be that of the batch");
  Value update = of_one_type({cache, op.input(1)})[1];
  require_rank_from(update, cache.rank());
  update = conform(update, with_size(cache.shape(), axis, update.size(axis)), "an update");
  Value places = along_axis(prims::iota(op.graph(), update.size(axis)), axis, cache.rank());
  if (op.optional_input(2)) {
    const Value starts = conform(index_input(op, 2), {cache.size(0)}, "write indices");
    places = places + along_axis(starts, 0, cache.rank());
  }
  if (op.choice("mode", {"linear", "circular"}) == "circular") {
    places = ops::remainder(places, cache.size(axis));
  }
  return scatter(cache, axis, broadcast_to(places, update.shape()), update);
}
ONNX_OP(TensorScatter, lower_tensor_scatter);

ONNX_OP(NonZero, [](Operation& op) { return transpose(nonzero(op.input(0)), 0, 1); });

}  // namespace
}  // namespace tensmith::onnx
