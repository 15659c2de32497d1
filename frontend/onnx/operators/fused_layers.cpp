// ONNX Runtime's operators that join a normalization or an activation with the sums before it. They
// are taken apart again, and round once.

#include "frontend/onnx/operands.h"
#include "frontend/onnx/operators/heads.h"
#include "frontend/onnx/operators/quantization.h"
#include "ir/builder.h"
#include "ir/error.h"
#include "ops/ops.h"

namespace tensmith::onnx {
namespace {

using namespace ops;

// The input, if there is one, as a vector along the last axis of `x`, and of its type.
OptionalValue feature_vector(Operation& op, size_t position, Value x) {
  if (!op.optional_input(position)) return std::nullopt;
  require_rank_from(x, 1);
  return to(conform(float_input(op, position), {x.size(-1)}, "a vector"), x.dtype());
}

// In the compute type.
Value plus_bias(Operation& op, Value x, size_t position) {
  const OptionalValue bias = feature_vector(op, position, widen(x));
  return bias ? widen(x) + *bias : widen(x);
}

Value plus_skip(Value x, Value skip) {
  return widen(x) + align_to(widen(of_one_type({x, skip})[1]), x.shape());
}

double tiny_epsilon(Operation& op) { return op.number("epsilon", 1e-12); }

template <bool centers>
Values lower_skip_normalization(Operation& op) {
  const Value x = float_input(op);
  require_rank_from(x, 1);
  const Value total = plus_bias(op, plus_skip(x, op.input(1)), centers ? 4 : 3);
  const Value scale = conform(float_input(op, 2), {x.size(-1)}, "a scale");
  const double epsilon = tiny_epsilon(op);
  const Value y =
      centers ? layer_norm(total, scale.shape(), scale, feature_vector(op, 3, total), epsilon)
              : rms_norm(total, scale.shape(), to(scale, total.dtype()), epsilon);
  const Value center = mean(total, {-1}, true);
  const Value spread = mean(square(centers ? total - center : total), {-1}, true);
  return {to(y, x.dtype()), to(centers ? center : full_like(center, 0), DType::f32),
          to(rsqrt(spread + epsilon), DType::f32), to(total, x.dtype())};
}
ONNX_EXTENSION(SkipLayerNormalization, lower_skip_normalization<true>);
ONNX_EXTENSION(SkipSimplifiedLayerNormalization, lower_skip_normalization<false>);

// `looked_up` gives rows of the table at an input position, and `vector` the input itself. The
// second output counts the ones in each row of the mask.
Values embed_and_normalize(Operation& op, absl::FunctionRef<Value(size_t, Value)> looked_up,
                           absl::FunctionRef<Value(size_t)> vector, OptionalValue positions) {
  op.ignore("mask_index_type");
  const Value tokens = index_input(op, 0);
  if (tokens.rank() != 2) fail("the tokens must have rank 2, unlike ", to_string(tokens.type()));
  const Value words = looked_up(2, tokens);
  Value total = widen(words);
  const auto add_rows = [&](size_t position, Value rows) {
    total =
        total + align_to(widen(of_one_type({words, looked_up(position, rows)})[1]), total.shape());
  };
  add_rows(3, positions ? *positions : prims::iota(op.graph(), tokens.size(1)));
  if (op.optional_input(1) || op.optional_input(4)) add_rows(4, index_input(op, 1));

  const Shape features = {words.size(2)};
  OptionalValue bias;
  if (op.optional_input(6)) bias = to(conform(vector(6), features, "a vector"), total.dtype());
  const Value y =
      layer_norm(total, features, conform(vector(5), features, "a scale"), bias, tiny_epsilon(op));
  const Value mask = op.optional_input(7) ? conform(index_input(op, 7), tokens.shape(), "a mask")
                                          : full_like(tokens, 0);
  return {to(y, words.dtype()), sum(eq(mask, 1), {1}, false, DType::i32), to(total, words.dtype())};
}

Values lower_embed_normalization(Operation& op) {
  return embed_and_normalize(
      op,
      [&](size_t position, Value rows) { return embedding(ranked_input(op, position, 2), rows); },
      [&](size_t position) { return float_input(op, position); },
      op.optional_input(8) ? OptionalValue(index_input(op, 8)) : std::nullopt);
}
ONNX_EXTENSION(EmbedLayerNormalization, lower_embed_normalization);

// Inputs 2 to 6 are codes. Their scales follow from input 8, and their zero points from input 13.
Values lower_quantized_embed_normalization(Operation& op) {
  const auto dequantized = [&](size_t position, Value codes) {
    const Scaling scaling = {
        as_scalar(scale_input(op, position + 6), "a scale"),
        as_scalar(zero_point_input(op, position + 11, codes.dtype()), "a zero point")};
    return dequantize(codes, scaling, DType::f32);
  };
  const auto looked_up = [&](size_t position, Value rows) {
    const Value table = codes_input(op, position);
    if (table.rank() != 2) fail("a table must have rank 2, unlike ", to_string(table.type()));
    return dequantized(position, embedding(table, rows));
  };
  return embed_and_normalize(
      op, looked_up,
      [&](size_t position) { return dequantized(position, codes_input(op, position)); }, {});
}
ONNX_EXTENSION(QEmbedLayerNormalization, lower_quantized_embed_normalization);

Value channels_first(Operation& op, Value x) {
  return op.flag("channels_last", true) ? permute(x, {0, 3, 1, 2}) : x;
}

// From channels first and the compute type, back to the form of the input.
Value like_the_input(Operation& op, Value x) {
  x = to(x, op.input(0).dtype());
  return op.flag("channels_last", true) ? permute(x, {0, 2, 3, 1}) : x;
}

Value normalize_groups(Operation& op, Value x) {
  const Value y = group_norm(x, op.integer("groups"), float_input(op, 1), float_input(op, 2),
                             op.number("epsilon", 1e-5));
  return like_the_input(op, op.flag("activation") ? silu(y) : y);
}
ONNX_EXTENSION(GroupNorm, [](Operation& op) {
  return normalize_groups(op, widen(channels_first(op, ranked_input(op, 0, 4))));
});

Values lower_skip_group_normalization(Operation& op) {
  const Value x = channels_first(op, ranked_input(op, 0, 4));
  const Value skip = op.input(3).rank() == 2 ? unsqueeze(unsqueeze(op.input(3), 2), 2)
                                             : channels_first(op, ranked_input(op, 3, 4));
  Value total = plus_skip(x, skip);
  if (op.optional_input(4)) {
    total = total + along_axis(conform(widen(float_input(op, 4)), {x.size(1)}, "a bias"), 1, 4);
  }
  return {normalize_groups(op, total), like_the_input(op, total)};
}
ONNX_EXTENSION(SkipGroupNorm, lower_skip_group_normalization);

ONNX_EXTENSION(Gelu, [](Operation& op) { return gelu(float_input(op)); });

ONNX_EXTENSION(BiasGelu, [](Operation& op) {
  return to(gelu(plus_bias(op, float_input(op), 1)), op.input(0).dtype());
});

ONNX_EXTENSION(FastGelu, [](Operation& op) {
  return to(gelu(plus_bias(op, float_input(op), 1), "tanh"), op.input(0).dtype());
});

ONNX_EXTENSION(QuickGelu, [](Operation& op) {
  const double alpha = op.number("alpha", 1.702);
  return in_float(float_input(op), [&](Value x) { return x * sigmoid(x * alpha); });
});

ONNX_EXTENSION(BiasSplitGelu, [](Operation& op) {
  const Value x = plus_bias(op, ranked_input(op, 0, 3), 1);
  const Values halves = split_with_sizes(x, Exprs(2, floor_div(x.size(2), 2)), 2);
  return to(halves[0] * gelu(halves[1]), op.input(0).dtype());
});

ONNX_EXTENSION(BiasAdd, [](Operation& op) {
  return to(plus_bias(op, plus_skip(float_input(op), op.input(2)), 1), op.input(0).dtype());
});

}  // namespace
}  // namespace tensmith::onnx
