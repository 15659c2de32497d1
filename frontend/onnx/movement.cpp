// Joining, repeating and masking tensors.

#include <optional>

#include "frontend/onnx/operands.h"
#include "ir/error.h"
#include "ops/ops.h"

namespace tensmith::onnx {
namespace {

using namespace ops;

Value lower_concat(Operation& op) {
  const Values parts = of_one_type(op.inputs());
  return cat(parts, checked_axis(op.integer("axis"), parts.front().rank()));
}
ONNX_OP(Concat, lower_concat);

Value lower_tile(Operation& op) {
  const Value x = op.input(0);
  const Exprs repeats = integers(op.input(1), 0, "the repeats");
  if (std::ssize(repeats) != x.rank()) {
    fail("cannot tile ", to_string(x.type()), " by ", repeats.size(), " repeats");
  }
  return repeat(x, repeats);
}
ONNX_OP(Tile, lower_tile);

Value lower_trilu(Operation& op) {
  const Value x = op.input(0);
  const OptionalValue k = op.optional_input(1);
  const Expr diagonal = k ? integers(as_scalar(*k, "k"), {}, "k").front() : 0;
  return op.flag("upper", true) ? triu(x, diagonal) : tril(x, diagonal);
}
ONNX_OP(Trilu, lower_trilu);

int64_t block_size(Operation& op) {
  const Value x = op.input(0);
  const int64_t size = op.integer("blocksize");
  if (x.rank() != 4 || size < 1 || size > INT32_MAX) {
    fail("cannot move blocks of size ", size, " in ", to_string(x.type()));
  }
  return size;
}

Value lower_depth_to_space(Operation& op) {
  const Value x = op.input(0);
  const int64_t block = block_size(op);
  const Expr channels = floor_div(x.size(1), block * block);
  const Value blocks = op.choice("mode", {"DCR", "CRD"}) == "DCR"
                           ? permute(unflatten(x, 1, {block, block, channels}), {0, 3, 4, 1, 5, 2})
                           : permute(unflatten(x, 1, {channels, block, block}), {0, 1, 4, 2, 5, 3});
  return flatten(flatten(blocks, 4, 5), 2, 3);
}
ONNX_OP(DepthToSpace, lower_depth_to_space);

Value lower_space_to_depth(Operation& op) {
  Value x = op.input(0);
  const int64_t block = block_size(op);
  for (const int64_t axis : {3, 2}) x = unflatten(x, axis, {floor_div(x.size(axis), block), block});
  return flatten(permute(x, {0, 3, 5, 1, 2, 4}), 1, 3);
}
ONNX_OP(SpaceToDepth, lower_space_to_depth);

}  // namespace
}  // namespace tensmith::onnx
