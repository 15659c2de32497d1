#include "ops/attention.h"

#include <cmath>

#include "ir/builder.h"
#include "ir/error.h"
#include "ops/activations.h"
#include "ops/logic.h"
#include "ops/movement.h"
#include "ops/promotion.h"
#include "ops/registration.h"
#include "ops/shapes.h"
#include "ops/transcendental.h"
#include "ops/views.h"

namespace tensmith::ops {
namespace {

Value share_heads(Value x, Value query) {
  if (x.rank() < 3 || query.rank() < 3) fail("grouped-query attention needs an axis of heads");
  Expr repeats = quotient(query.size(-3), x.size(-3));
  agree(x.graph(), repeats * x.size(-3), query.size(-3), [&] {
    return concat("the heads of ", to_string(x.type()), " do not divide those of the query ",
                  to_string(query.type()));
  });
  return x.size(-3) == 1 ? x : repeat_interleave(x, repeats, -3);
}

Shape batch_of(Value x) { return sizes_between(x, 0, x.rank() - 2); }

Value decomposition(const Values& operands, bool is_causal, std::optional<double> scale) {
  Value query = operands[0];
  Graph& graph = query.graph();
  Value scores = prims::matmul(query, transpose(operands[1], -2, -1));
  scores = scale ? scores * *scale
                 : scores * rsqrt(Scalar(query.size(-1)).to_tensor(graph, scores.dtype()));
  if (is_causal) {
    Shape plane = {scores.size(-2), scores.size(-1)};
    Value seen = prims::positions(graph, plane, 1) <= prims::positions(graph, plane, 0);
    scores = where(seen, scores, -infinity);
  }
  if (operands.size() > 3) {
    Value mask = operands[3];
    scores = mask.dtype() == DType::boolean ? where(mask, scores, -infinity)
                                            : scores + to(mask, scores.dtype());
  }
  return to(prims::matmul(safe_softmax(scores, -1), widen(operands[2])), query.dtype());
}

}  // namespace

// The composite's operands are the query, key and value with one batch shape, and then the mask, if
// any, with the rank of the scores. It has the attributes {causal} and, where that is known,
// {scale}.
Value attention(Value query, Value key, Value value, OptionalValue mask, bool is_causal,
                std::optional<double> scale, bool grouped_heads) {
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
  Shape batch = broadcast_shapes(graph, broadcast_shapes(graph, batch_of(query), batch_of(key)),
                                 batch_of(value));
  Values operands = {broadcast_to(query, join(batch, {query.size(-2), depth})),
                     broadcast_to(key, join(batch, {length, depth})),
                     broadcast_to(value, join(batch, {length, value.size(-1)}))};
  if (mask) operands.push_back(align_to(*mask, join(batch, {query.size(-2), length})));

  if (!scale && depth.is_constant()) scale = 1 / std::sqrt(Scalar(depth).number());
  Attributes attributes = {{"causal", Expr(is_causal ? 1 : 0)}};
  if (scale) attributes.set("scale", *scale);
  return prims::composite("attention", operands, attributes, [&](const Values& inner) {
    return Values{decomposition(inner, is_causal, scale)};
  })[0];
}
ATEN_OP(
    [](Value query, Value key, Value value, OptionalValue mask, double dropout, bool is_causal,
       std::optional<double> scale, bool grouped_heads) {
      if (dropout != 0) {
        fail(
            "cannot drop out attention weights at random: call eval() on the model before "
            "exporting it");
      }
      return attention(query, key, value, mask, is_causal, scale, grouped_heads);
    },
    "scaled_dot_product_attention(Tensor query, Tensor key, Tensor value, Tensor? attn_mask=None, "
    "float dropout_p=0.0, bool is_causal=False, *, float? scale=None, bool enable_gqa=False)");

}  // namespace tensmith::ops
