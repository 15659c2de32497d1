#include "frontend/onnx/operators/heads.h"

#include "frontend/onnx/operands.h"
#include "ir/builder.h"
#include "ir/error.h"
#include "ops/ops.h"

namespace tensmith::onnx {
namespace {

using namespace ops;

Shape shape_of_scores(const Heads& heads) {
  return with_size(heads.query.shape(), 3, heads.key.size(2));
}

Value softmax_with_sinks(Value scores, Value sinks) {
  sinks = along_axis(conform(to(sinks, scores.dtype()), {scores.size(1)}, "sinks"), 1, 4);
  const Value peak = maximum(reduce(Prim::amax, scores, {3}, true), sinks);
  const Value weights = exp(scores - peak);
  return weights * (1 / (sum(weights, {3}, true) + exp(sinks - peak)));
}

}  // namespace

Value ranked_input(Operation& op, size_t position, int64_t rank) {
  const Value x = float_input(op, position);
  if (x.rank() != rank) {
    fail("input ", position, " must have rank ", rank, ", unlike ", to_string(x.type()));
  }
  return x;
}

int64_t head_count(Operation& op, const std::string& attribute) {
  const int64_t heads = op.integer(attribute);
  if (heads < 1) fail(attribute, " must be positive, not ", heads);
  return heads;
}

std::optional<double> nonzero_scale(Operation& op) {
  const double scale = op.number("scale", 0);
  return scale == 0 ? std::nullopt : std::optional(scale);
}

Value split_heads(Value x, const Expr& heads) {
  const Expr features = quotient(x.size(2), heads);
  agree(x.graph(), features * heads, x.size(2), [&] {
    return concat("cannot split ", to_string(x.type()), " into ", to_string(heads), " heads");
  });
  return transpose(unflatten(x, 2, {heads, features}), 1, 2);
}

Value join_heads(Value x) { return flatten(transpose(x, 1, 2), 2); }

Expr prepend_past(Heads& heads, OptionalValue past_key, OptionalValue past_value) {
  if (!past_key && !past_value) return 0;
  if (!past_key || !past_value) fail("the past keys and the past values must be given together");
  require_rank_from(*past_key, 4);
  const Expr length = past_key->size(2);
  const auto prepend = [&](Value past, Value x) {
    return cat(of_one_type({conform(past, with_size(x.shape(), 2, length), "a past"), x}), 2);
  };
  heads.key = prepend(*past_key, heads.key);
  heads.value = prepend(*past_value, heads.value);
  return length;
}

Value key_positions(const Heads& heads) {
  return prims::positions(heads.query.graph(), shape_of_scores(heads), 3);
}

Value query_positions(const Heads& heads) {
  return prims::positions(heads.query.graph(), shape_of_scores(heads), 2);
}

Attended attend(const Heads& heads, const Scoring& scoring) {
  const Value query = heads.query;
  of_one_type({query, heads.key, heads.value});
  const Value key = conform(
      heads.key, {query.size(0), heads.key.size(1), heads.key.size(2), query.size(3)}, "keys");
  const Value value =
      conform(heads.value, with_size(key.shape(), 3, heads.value.size(3)), "values");
  const bool grouped = query.size(1) != key.size(1);

  const Value products = attention_scores(query, key, {}, false, scoring.scale, grouped);
  const Value capped =
      scoring.softcap > 0 ? tanh(products * (1 / scoring.softcap)) * scoring.softcap : products;
  Values masks = scoring.masks;
  if (scoring.causal_offset) {
    masks.push_back(key_positions(heads) <= query_positions(heads) + *scoring.causal_offset);
  }
  Value masked = capped;
  for (const Value mask : masks) masked = masked_scores(masked, align_to(mask, masked.shape()));
  const Value logits = scoring.in_float64 ? to(masked, DType::f64) : masked;
  const Value weights =
      to(scoring.sinks ? softmax_with_sinks(logits, *scoring.sinks) : safe_softmax(logits, 3),
         masked.dtype());

  const auto rounded = [&](Value x) { return to(x, query.dtype()); };
  const auto result = [&] {
    const bool from_corner = scoring.causal_offset == Expr(0);
    if (from_corner) masks.pop_back();
    // The same steps as a composite, whose gradient keeps no weights.
    if (capped == products && logits == masked && !scoring.sinks && masks.size() <= 1) {
      return attention(query, key, value, masks.empty() ? OptionalValue() : masks[0], from_corner,
                       scoring.scale, grouped);
    }
    const Expr group = quotient(query.size(1), key.size(1));
    return rounded(matmul(weights, widen(grouped ? repeat_interleave(value, group, 1) : value)));
  };
  return {rounded(products), rounded(capped), rounded(masked), rounded(weights), result()};
}

}  // namespace tensmith::onnx
