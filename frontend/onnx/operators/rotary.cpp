#include "frontend/onnx/operators/rotary.h"

#include "frontend/onnx/operands.h"
#include "frontend/onnx/operators/heads.h"
#include "ir/builder.h"
#include "ir/error.h"
#include "ops/ops.h"

namespace tensmith::onnx {
namespace {

using namespace ops;

Value rotary_input(Operation& op) {
  const Value x = float_input(op);
  if (x.rank() != 3 && x.rank() != 4) {
    fail("the input must have rank 3 or 4, unlike ", to_string(x.type()));
  }
  return x;
}

// `rotary_embedding_dim` counts the features to turn. Where it is 0, that is `otherwise`.
Value rotate_input(Operation& op, Value heads, const Angles& angles, const Expr& otherwise) {
  const int64_t given = op.integer("rotary_embedding_dim", 0);
  const Expr turned = given == 0 ? otherwise : given;
  agree(op.graph(), 2 * angles.cosines.size(2), turned, [&] {
    return concat("cannot rotate ", to_string(turned), " features by ",
                  to_string(angles.cosines.size(2)), " angles");
  });
  const Value y = rotate(heads, angles, op.flag("interleaved"));
  return op.input(0).rank() == 3 ? join_heads(y) : y;
}

Value lower_rotary_embedding(Operation& op) {
  const Value x = rotary_input(op);
  op.ignore("num_heads");
  const Value heads = x.rank() == 3 ? split_heads(x, head_count(op, "num_heads")) : x;
  const Angles angles = op.optional_input(3)
                            ? angles_at(op.input(1), op.input(2), index_input(op, 3))
                            : Angles{ranked_input(op, 1, 3), ranked_input(op, 2, 3)};
  return rotate_input(op, heads, angles, heads.size(3));
}
ONNX_OP(RotaryEmbedding, lower_rotary_embedding);

// A single position is that of the first token. ONNX Runtime computes nothing with `scale` or
// `is_packed_batching`.
Value lower_rotary_extension(Operation& op) {
  const Value x = rotary_input(op);
  op.ignore("scale");
  op.ignore("is_packed_batching");
  Value positions = index_input(op, 1);
  if (positions.rank() < 2) {
    positions = as_scalar(positions, "the first position") +
                unsqueeze(prims::iota(op.graph(), x.size(-2)), 0);
  }
  const Angles angles = angles_at(op.input(2), op.input(3), positions);
  const Expr turned = 2 * angles.cosines.size(2);
  const bool is_counted = op.integer("num_heads", 0) != 0;
  if (x.rank() == 4) return rotate_input(op, x, angles, turned);
  const Expr count = is_counted ? head_count(op, "num_heads") : quotient(x.size(2), turned);
  return rotate_input(op, split_heads(x, count), angles, turned);
}
ONNX_EXTENSION(RotaryEmbedding, lower_rotary_extension);

}  // namespace

Angles angles_at(Value cosines, Value sines, Value positions) {
  if (cosines.rank() != 2 || positions.rank() != 2) {
    fail("the cosines ", to_string(cosines.type()), " and the positions ",
         to_string(positions.type()), " must have rank 2");
  }
  return {embedding(cosines, positions),
          embedding(conform(sines, cosines.shape(), "sines"), positions)};
}

Value rotate(Value x, const Angles& angles, bool interleaved) {
  of_one_type({x, angles.cosines, angles.sines});
  const Expr pairs = angles.cosines.size(2);
  require(x.graph(), is_at_most(2 * pairs, x.size(3)), [&] {
    return concat("the heads ", to_string(x.type()), " have too few features for ",
                  to_string(pairs), " angles");
  });
  const int64_t step = interleaved ? 2 : 1;
  const Value first = widen(prims::slice_axis(x, 3, 0, pairs, step));
  const Value second = widen(prims::slice_axis(x, 3, interleaved ? 1 : pairs, pairs, step));
  const Value cosines = align_to(widen(unsqueeze(angles.cosines, 1)), first.shape());
  const Value sines = align_to(widen(unsqueeze(angles.sines, 1)), first.shape());
  Values parts = {to(first * cosines - second * sines, x.dtype()),
                  to(first * sines + second * cosines, x.dtype())};
  if (interleaved) parts = {flatten(stack(parts, 4), 3)};
  if (x.size(3) != 2 * pairs) parts.push_back(slice(x, 3, 2 * pairs, {}));
  return restate(cat(parts, 3), x.shape());
}

}  // namespace tensmith::onnx
