#include "ops/attention.h"

#include <algorithm>
#include <cmath>

#include "ir/builder.h"
#include "ir/error.h"
#include "ops/activations.h"
#include "ops/arithmetic.h"
#include "ops/creation.h"
#include "ops/derivatives.h"
#include "ops/logic.h"
#include "ops/matrices.h"
#include "ops/movement.h"
#include "ops/promotion.h"
#include "ops/random.h"
#include "ops/reductions.h"
#include "ops/registration.h"
#include "ops/shapes.h"
#include "ops/transcendental.h"
#include "ops/views.h"

namespace tensmith::ops {
namespace {

// Deep enough for the products that sum over the queries to run at full speed.
constexpr int64_t kQueryBlock = 128;

Value share_heads(Value x, Value query) {
  if (x.rank() < 3 || query.rank() < 3) fail("grouped-query attention needs an axis of heads");
  Expr repeats = quotient(query.size(-3), x.size(-3));
  agree(x.graph(), repeats * x.size(-3), query.size(-3), [&] {
    return concat("the heads of ", to_string(x.type()), " do not divide those of the query ",
                  to_string(query.type()));
  });
  return x.size(-3) == 1 ? x : repeat_interleave(x, repeats, -3);
}

// A product in the compute type, whose operands a GPU may round to the model's 16-bit type: see
// passes/round_attention.h.
Value attention_product(Value a, Value b, DType model) {
  if (model == compute_type(model)) return prims::matmul(a, b);
  return prims::composite("attention_product", {a, b}, {{"dtype", model}}, [](const Values& inner) {
    return Values{prims::matmul(inner[0], inner[1])};
  })[0];
}

Tangents attention_product_backward(const Application& at, const Tangents& cotangents,
                                    const std::vector<bool>& /*wanted*/) {
  const DType model = at.attributes.dtype("dtype");
  return {attention_product(only(cotangents), transposed(at.operands[1]), model),
          attention_product(transposed(at.operands[0]), only(cotangents), model)};
}
DERIVATIVE("attention_product", .backward = attention_product_backward);

// Some or all of the queries of an attention, with their rows of the mask.
struct Attention {
  const Attributes& attributes;
  Value query, key, value;
  OptionalValue mask;
  Value rows;  // the position of each query

  Attention(const Attributes& attributes, const Values& operands)
      : attributes(attributes),
        query(operands[0]),
        key(operands[1]),
        value(operands[2]),
        mask(operands.size() > 3 ? OptionalValue(operands[3]) : std::nullopt),
        rows(prims::iota(query.graph(), query.size(-2))) {}

  Value scaled(Value x) const {
    if (attributes.find("scale") != nullptr)
      return x * std::get<double>(attributes.element("scale"));
    return x * rsqrt(Scalar(query.size(-1)).to_tensor(x.graph(), x.dtype()));
  }

  Value scores() const {
    Value scores = scaled(prims::matmul(query, transposed(key)));
    if (attributes.integer("causal") != 0) {
      Shape plane = {scores.size(-2), scores.size(-1)};
      Value seen = prims::positions(query.graph(), plane, 1) <= unsqueeze(rows, 1);
      scores = where(seen, scores, -infinity);
    }
    return mask ? masked_scores(scores, *mask) : scores;
  }

  Value weights() const { return safe_softmax(scores(), -1); }

  Value times(Value a, Value b) const { return attention_product(a, widen(b), query.dtype()); }

  Value mix(Value weights) const { return to(times(weights, value), query.dtype()); }

  // Of the query, the key, the value and the mask if it is wanted, in the compute type. The row
  // sums could come from the result, but in 16 bits its rounding would swamp a peaked row's
  // gradient.
  Values gradients(Value cotangent, bool of_mask) const {
    const Value shares = weights();
    const Value pulls = times(cotangent, transposed(value));
    const Value scores = shares * (pulls - sum(shares * pulls, {-1}, true));
    Values all = {scaled(times(scores, key)), scaled(times(transposed(scores), query)),
                  times(transposed(shares), cotangent)};
    if (mask && of_mask) all.push_back(sum_to_shape(scores, mask->shape()));
    return all;
  }
};

Value pad_rows(Value x, const Expr& rows) {
  return pad_axis(x, x.rank() - 2, 0, rows - x.size(-2));
}

// Computes the weights again for one block of queries after another, so that memory stays linear in
// the length. The last block is padded with queries whose cotangent is 0.
Values gradients_by_blocks(const Attention& whole, Value cotangent, bool of_mask) {
  Graph& graph = cotangent.graph();
  const Expr length = whole.query.size(-2);
  const Expr blocks = ceil_div(length, kQueryBlock);
  const Expr block = length.is_constant() ? ceil_div(length, blocks) : min(length, kQueryBlock);
  const Expr keys = whole.key.size(-2);
  const bool skips_keys = whole.attributes.integer("causal") != 0 && !whole.mask;
  const auto split = [&](Value x) {
    return movedim(unflatten(pad_rows(x, blocks * block), -2, {blocks, block}), {-3}, {0});
  };
  const auto rejoin = [&](Value x) {
    return restate_axis(flatten(movedim(x, {0}, {-3}), -3, -2), x.rank() - 3, length);
  };
  const bool mask_has_rows = whole.mask && whole.mask->size(-2) != 1;
  Values stacked = {split(whole.query), split(cotangent),
                    prims::reshape(prims::iota(graph, blocks * block), {blocks, block}),
                    prims::iota(graph, blocks)};
  if (mask_has_rows) stacked.push_back(split(*whole.mask));
  Values sums = {full_like(widen(whole.key), 0), full_like(widen(whole.value), 0)};
  if (whole.mask && of_mask && !mask_has_rows) {
    sums.push_back(full_like(*whole.mask, 0, cotangent.dtype()));
  }

  const size_t summed = sums.size();
  const Values results = prims::scan(graph, blocks, sums, stacked, [&](const Values& state) {
    Attention part = whole;
    part.query = state[summed];
    part.rows = state[summed + 2];
    if (mask_has_rows) part.mask = state.back();
    if (skips_keys) {
      const Expr ends = prims::bind(state[summed + 3], {0, blocks.bounds().high}) + 1;
      part.key = prims::slice_axis(part.key, part.key.rank() - 2, 0, min(ends * block, keys));
      part.value = restate_axis(part.value, part.key.rank() - 2, part.key.size(-2));
    }
    Values found = part.gradients(state[summed + 1], of_mask);
    for (const size_t i : {1, 2}) found[i] = pad_rows(found[i], keys);
    std::rotate(found.begin(), found.begin() + 1, found.begin() + 1 + std::ssize(sums));
    for (size_t i = 0; i < summed; ++i) found[i] = state[i] + found[i];
    return found;
  });
  Values all = {rejoin(results[summed]), results[0], results[1]};
  if (of_mask) all.push_back(mask_has_rows ? rejoin(results.back()) : results[2]);
  return all;
}

// The weights of one block of queries are kept from the forward pass.
Tangents attention_backward(const Application& at, const Tangents& cotangents,
                            const std::vector<bool>& wanted) {
  const Attention whole(at.attributes, at.operands);
  const Value cotangent = widen(only(cotangents));
  const bool of_mask = wanted.size() > 3 && wanted[3];
  const Values found = provably_less_equal(whole.query.size(-2), kQueryBlock)
                           ? whole.gradients(cotangent, of_mask)
                           : gradients_by_blocks(whole, cotangent, of_mask);
  Tangents gradients(wanted.size());
  for (size_t i = 0; i < found.size(); ++i) gradients[i] = to(found[i], at.operands[i].dtype());
  return gradients;
}
DERIVATIVE("attention", .backward = attention_backward);

struct AttentionCall {
  Values operands;
  Attributes attributes;
};

// The composite's operands are the query, key and value with one batch shape, and then the mask, if
// any, with the rank of the scores. It has the attributes {causal} and, where that is known,
// {scale}.
AttentionCall arrange_attention(Value query, Value key, Value value, OptionalValue mask,
                                bool is_causal, std::optional<double> scale, bool grouped_heads) {
  auto refusal = [query, key, value] {
    return concat("cannot attend from ", to_string(query.type()), " to the keys ",
                  to_string(key.type()), " and values ", to_string(value.type()), ": ");
  };
  require_float(query, "attend from");
  require_same_dtype(query, key, "attend with");
  require_same_dtype(query, value, "attend with");
  if (query.rank() < 2 || key.rank() < 2 || value.rank() < 2)
    fail(refusal(), "each needs two axes");
  if (grouped_heads) {
    key = share_heads(key, query);
    value = share_heads(value, query);
  }

  Graph& graph = query.graph();
  Expr depth = agree(graph, query.size(-1), key.size(-1),
                     [&] { return refusal() + "the query and keys differ in features"; });
  Expr length = agree(graph, key.size(-2), value.size(-2),
                      [&] { return refusal() + "the keys and values differ in length"; });
  Shape batch =
      broadcast_shapes(graph, broadcast_shapes(graph, batch_sizes_of(query), batch_sizes_of(key)),
                       batch_sizes_of(value));
  Values operands = {broadcast_to(query, join(batch, {query.size(-2), depth})),
                     broadcast_to(key, join(batch, {length, depth})),
                     broadcast_to(value, join(batch, {length, value.size(-1)}))};
  if (mask) operands.push_back(align_to(*mask, join(batch, {query.size(-2), length})));

  if (!scale && depth.is_constant()) scale = 1 / std::sqrt(Scalar(depth).number());
  Attributes attributes = {{"causal", Expr(is_causal ? 1 : 0)}};
  if (scale) attributes.set("scale", *scale);
  return {operands, attributes};
}

}  // namespace

Value masked_scores(Value scores, Value mask) {
  return mask.dtype() == DType::boolean ? where(mask, scores, -infinity)
                                        : scores + to(mask, scores.dtype());
}

Value attention_scores(Value query, Value key, OptionalValue mask, bool is_causal,
                       std::optional<double> scale, bool grouped_heads) {
  const AttentionCall call =
      arrange_attention(query, key, key, mask, is_causal, scale, grouped_heads);
  return Attention(call.attributes, call.operands).scores();
}

Value attention(Value query, Value key, Value value, OptionalValue mask, bool is_causal,
                std::optional<double> scale, bool grouped_heads, double dropout_p) {
  const AttentionCall call =
      arrange_attention(query, key, value, mask, is_causal, scale, grouped_heads);
  if (dropout_p != 0) {
    const Attention plain(call.attributes, call.operands);
    return plain.mix(dropout(plain.weights(), dropout_p));
  }
  return prims::composite("attention", call.operands, call.attributes, [&](const Values& inner) {
    const Attention whole(call.attributes, inner);
    return Values{whole.mix(whole.weights())};
  })[0];
}
ATEN_OP(
    [](Value query, Value key, Value value, OptionalValue mask, double dropout_p, bool is_causal,
       std::optional<double> scale, bool grouped_heads) {
      return attention(query, key, value, mask, is_causal, scale, grouped_heads, dropout_p);
    },
    "scaled_dot_product_attention(Tensor query, Tensor key, Tensor value, Tensor? attn_mask=None, "
    "float dropout_p=0.0, bool is_causal=False, *, float? scale=None, bool enable_gqa=False)");

}  // namespace tensmith::ops
