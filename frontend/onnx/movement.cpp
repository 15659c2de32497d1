// Joining, repeating, padding and masking tensors.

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

// The pads of the axes that a call gives, as those of all axes.
Exprs pads_on_call(Value pads, Value axes, int64_t rank) {
  const Value sides = reshape(pads, {2, -1});
  const auto side = [&](int64_t i) { return by_axis(axes, ops::select(sides, 0, i), rank, 0); };
  return integers(cat({side(0), side(1)}, 0), {}, "the pads");
}

// From all the low amounts and then all the high ones, to pairs from the last axis backwards.
Exprs pad_amounts(Operation& op, int64_t rank) {
  Ints axes = axis_range(0, rank);
  Exprs pads;
  if (op.opset() < 11) {
    pads = to_exprs(op.ints("pads"));
  } else if (const OptionalValue unknown = run_time_list(op, 3, "the axes")) {
    pads = pads_on_call(index_input(op, 1), *unknown, rank);
  } else {
    pads = integers(op.input(1), {}, "the pads");
    if (const OptionalValue given = op.optional_input(3)) axes = constant_ints(*given);
  }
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

Value lower_pad(Operation& op) {
  const Value x = op.input(0);
  const Exprs amounts = pad_amounts(op, x.rank());
  const std::string mode = op.choice("mode", {"constant", "reflect", "edge", "wrap"});
  const double attribute = op.opset() < 11 ? op.number("value", 0) : 0;
  const OptionalValue given = op.optional_input(2);
  if (mode == "reflect") return pad(x, amounts, "reflect");
  if (mode == "edge") return pad(x, amounts, "replicate");
  if (mode == "wrap") return pad(x, amounts, "circular");
  if (!given) return pad(x, amounts, "constant", attribute);

  const Value fill = as_scalar(of_one_type({x, *given})[1], "the constant value");
  if (const std::optional<TensorData> data = constant_data(fill)) {
    return pad(x, amounts, "constant",
               std::visit([](auto number) { return Scalar(number); }, data->at(0)));
  }
  return where(pad(ones(op.graph(), x.shape(), DType::boolean), amounts), pad(x, amounts), fill);
}
ONNX_OP(Pad, lower_pad);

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
