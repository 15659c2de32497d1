// Joining, repeating and masking tensors.

#include <algorithm>
#include <optional>

#include "frontend/onnx/operands.h"
#include "frontend/onnx/size_arithmetic.h"
#include "ir/builder.h"
#include "ir/error.h"
#include "ops/ops.h"

namespace tensmith::onnx {
namespace {

using namespace ops;

// Products of sums are multiplied out, so sums on many axes would take exponential time to compile.
// Beyond a few terms, each sum gets a symbol of its own.
Value with_plain_sizes(Value x) {
  constexpr int64_t kMostTerms = 24;
  const auto is_sum = [](const Expr& size) { return size.kind() == Expr::Kind::add; };
  if (std::ranges::count_if(x.shape(), is_sum) < 2 ||
      std::ssize(x.type().element_count().operands()) <= kMostTerms) {
    return x;
  }
  Shape shape = x.shape();
  for (Expr& size : shape) {
    if (is_sum(size)) size = prims::bind(hidden(full(x.graph(), {}, size)), {.low = 0});
  }
  return restate(x, shape);
}

Value lower_concat(Operation& op) {
  const Values parts = of_one_type(op.inputs());
  const int64_t given = op.opset() < 4 ? op.integer("axis", 1) : op.integer("axis");
  const int64_t axis = existing_axis(std::ranges::max(parts, {}, &Value::rank), given);
  // ONNX Runtime asks nothing of the other sizes of a part that is empty along the axis.
  Values filled = parts;
  std::erase_if(filled, [&](Value part) { return axis < part.rank() && part.size(axis) == 0; });
  return with_plain_sizes(cat(filled.empty() ? parts : filled, axis));
}
ONNX_OP(Concat, lower_concat);

Value lower_tile(Operation& op) {
  const Value x = op.input(0);
  if (op.opset() >= 6) {
    return repeat(x, integers(elements_of(op.input(1), x.rank(), "the repeats"), 0, "the repeats"));
  }
  const Value count = to(as_scalar(op.input(1), "the tiles"), DType::i64);
  const Value axis = to(as_scalar(op.input(2), "the axis"), DType::i64);
  const Value is_tiled = eq(prims::iota(op.graph(), x.rank()), wrap_indices(axis, x.rank()));
  require_all(any(is_tiled),
              [&] { return concat("the axis is out of range for rank ", x.rank()); });
  return repeat(x, integers(where(is_tiled, count, 1), 0, "the tiles"));
}
ONNX_OP(Tile, lower_tile);

Value lower_trilu(Operation& op) {
  const Value x = op.input(0);
  const OptionalValue k = op.optional_input(1);
  const Expr diagonal = k ? single_integer(*k, {}, "k") : 0;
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
