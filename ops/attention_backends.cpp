// The operators that PyTorch's own attention and transformer kernels go by. All come to the one
// attention composite; their further results cost nothing unless they are used.
#include <limits>

#include "ir/error.h"
#include "ops/activations.h"
#include "ops/attention.h"
#include "ops/creation.h"
#include "ops/derivatives.h"
#include "ops/logic.h"
#include "ops/movement.h"
#include "ops/normalization.h"
#include "ops/padding.h"
#include "ops/products.h"
#include "ops/promotion.h"
#include "ops/random.h"
#include "ops/reductions.h"
#include "ops/registration.h"
#include "ops/shapes.h"
#include "ops/views.h"

namespace tensmith::ops {
namespace {

// On [batch, heads, length, features], with the logsumexp of each query's scores. That is 0 for a
// query that sees nothing.
Values attend_with_logsumexp(Value query, Value key, Value value, double dropout_p, bool is_causal,
                             OptionalValue mask, std::optional<double> scale) {
  for (const Value x : {query, key, value}) {
    if (x.rank() != 4) {
      fail("expected [batch, heads, length, features] for attention, but got ",
           to_string(x.type()));
    }
  }
  const bool grouped = query.size(1) != key.size(1);
  const Value totals =
      logsumexp(attention_scores(query, key, mask, is_causal, scale, grouped), {-1});
  return {attention(query, key, value, mask, is_causal, scale, grouped, dropout_p),
          detach(where(eq(totals, -infinity), 0, totals))};
}
ATEN_OP(attend_with_logsumexp,
        "_scaled_dot_product_flash_attention_for_cpu(Tensor query, Tensor key, Tensor value, "
        "float dropout_p=0.0, bool is_causal=False, *, Tensor? attn_mask=None, float? scale=None) "
        "-> (Tensor, Tensor)");

// The results that tell CUDA's backward kernels of the random numbers are zeros.
Values flash_attention(Value query, Value key, Value value, double dropout_p, bool is_causal,
                       bool returns_debug_mask, std::optional<double> scale) {
  if (returns_debug_mask) fail("the debug mask of flash attention is not supported");
  Graph& graph = query.graph();
  const Values results = attend_with_logsumexp(query, key, value, dropout_p, is_causal, {}, scale);
  if (is_causal) {
    agree(graph, query.size(2), key.size(2),
          [] { return "causal flash attention needs as many queries as keys"; });
  }
  const Value no_offsets = zeros(graph, {0}, DType::i32);
  return {results[0],
          to(results[1], DType::f32),
          no_offsets,
          no_offsets,
          full(graph, {}, query.size(2)),
          full(graph, {}, key.size(2)),
          zeros(graph, {2}, DType::u64),
          zeros(graph, {}, DType::u64),
          zeros(graph, {0}, query.dtype())};
}
ATEN_OP(flash_attention,
        "_scaled_dot_product_flash_attention(Tensor query, Tensor key, Tensor value, "
        "float dropout_p=0.0, bool is_causal=False, bool return_debug_mask=False, *, "
        "float? scale=None) -> "
        "(Tensor, Tensor, Tensor, Tensor, Tensor, Tensor, Tensor, Tensor, Tensor)");

// The logsumexp is padded to whole blocks of queries, as CUDA's kernel stores it.
Values efficient_attention(Value query, Value key, Value value, OptionalValue bias,
                           bool gives_logsumexp, double dropout_p, bool is_causal,
                           std::optional<double> scale) {
  constexpr int64_t kStoredBlock = 32;
  const Values results =
      attend_with_logsumexp(query, key, value, dropout_p, is_causal, bias, scale);
  const Expr stored = gives_logsumexp ? round_up(query.size(2), kStoredBlock) : 0;
  const Value seed = zeros(query.graph(), {}, DType::i64);
  return {results[0],
          pad(to(results[1], DType::f32), {0, stored - results[1].size(2)}, "constant", infinity),
          seed, seed};
}
ATEN_OP(efficient_attention,
        "_scaled_dot_product_efficient_attention(Tensor query, Tensor key, Tensor value, "
        "Tensor? attn_bias, bool compute_log_sumexp, float dropout_p=0.0, bool is_causal=False, *, "
        "float? scale=None) -> (Tensor, Tensor, Tensor, Tensor)");

// With the weights. A boolean mask is added to the scores here, like any other.
Values math_attention(Value query, Value key, Value value, OptionalValue mask, double dropout_p,
                      bool is_causal, OptionalValue kept, std::optional<double> scale,
                      bool grouped) {
  if (mask) mask = to(*mask, widen(query).dtype());
  Value weights = safe_softmax(attention_scores(query, key, mask, is_causal, scale, grouped), -1);
  if (dropout_p == 0) {
    return {attention(query, key, value, mask, is_causal, scale, grouped),
            to(weights, query.dtype())};
  }
  if (grouped) value = repeat_interleave(value, quotient(query.size(-3), value.size(-3)), -3);
  // With a given mask, the values are scaled up instead of the weights.
  weights = kept ? where(to(*kept, DType::boolean), weights, 0) : dropout(weights, dropout_p);
  const Value result = matmul(weights, kept ? widen(value) / (1 - dropout_p) : widen(value));
  return {to(result, query.dtype()), to(weights, query.dtype())};
}
ATEN_OP(math_attention,
        "_scaled_dot_product_attention_math(Tensor query, Tensor key, Tensor value, "
        "Tensor? attn_mask=None, float dropout_p=0.0, bool is_causal=False, "
        "Tensor? dropout_mask=None, *, float? scale=None, bool enable_gqa=False) -> "
        "(Tensor, Tensor)");

// On [batch, length, features]. The mask is nonzero where a key is hidden; of type 1, it is
// [batch, keys]. A query that sees nothing gives NaN.
Values multi_head_attention(Value query, Value key, Value value, int64_t features, int64_t heads,
                            Value in_weight, Value in_bias, Value out_weight, Value out_bias,
                            OptionalValue mask, bool gives_weights, bool averages_weights,
                            std::optional<int64_t> mask_type) {
  require_positive({heads}, "number of heads");
  if (features % heads != 0) fail(heads, " heads do not divide ", features, " features");
  const auto project = [&](Value x, int64_t part) {
    if (x.rank() != 3) fail("expected [batch, length, features], but got ", to_string(x.type()));
    const Value rows = linear(x, narrow(in_weight, 0, part * features, features),
                              narrow(in_bias, 0, part * features, features));
    return transpose(unflatten(rows, 2, {heads, features / heads}), 1, 2);
  };
  query = project(query, 0);
  key = project(key, 1);
  value = project(value, 2);
  OptionalValue seen;
  if (mask) seen = logical_not(*mask);
  if (seen && seen->rank() == 2 && mask_type == 1) seen = unsqueeze(unsqueeze(*seen, 1), 1);

  Value mixed = attention(query, key, value, seen, false, {}, false);
  if (seen) mixed = where(any(*seen, Ints{-1}, true), mixed, not_a_number);
  const Value result = linear(flatten(transpose(mixed, 1, 2), 2), out_weight, out_bias);
  if (!gives_weights) return {result, zeros(result.graph(), {0}, result.dtype())};
  const Value weights = softmax(attention_scores(query, key, seen, false, {}, false), -1);
  return {result, to(averages_weights ? mean(weights, {1}) : weights, result.dtype())};
}
#define PROJECTIONS "Tensor qkv_weight, Tensor qkv_bias, Tensor proj_weight, Tensor proj_bias, "
ATEN_OP(multi_head_attention,
        "_native_multi_head_attention(Tensor query, Tensor key, Tensor value, int embed_dim, "
        "int num_head, " PROJECTIONS
        "Tensor? mask=None, bool need_weights=True, bool average_attn_weights=True, "
        "int? mask_type=None) -> (Tensor, Tensor)");

Value encoder_layer(Value x, int64_t features, int64_t heads, Value in_weight, Value in_bias,
                    Value out_weight, Value out_bias, bool uses_gelu, bool norm_first, double eps,
                    Value first_scale, Value first_shift, Value second_scale, Value second_shift,
                    Value up_weight, Value up_bias, Value down_weight, Value down_bias,
                    OptionalValue mask, std::optional<int64_t> mask_type) {
  const auto residual = [&](Value x, Value scale, Value shift,
                            absl::FunctionRef<Value(Value)> block) {
    const auto normalize = [&](Value x) { return layer_norm(x, {features}, scale, shift, eps); };
    return norm_first ? x + block(normalize(x)) : normalize(x + block(x));
  };
  x = residual(x, first_scale, first_shift, [&](Value x) {
    return multi_head_attention(x, x, x, features, heads, in_weight, in_bias, out_weight, out_bias,
                                mask, false, false, mask_type)[0];
  });
  return residual(x, second_scale, second_shift, [&](Value x) {
    const Value hidden = linear(x, up_weight, up_bias);
    return linear(uses_gelu ? gelu(hidden) : relu(hidden), down_weight, down_bias);
  });
}
ATEN_OP(encoder_layer,
        "_transformer_encoder_layer_fwd(Tensor src, int embed_dim, int num_heads, " PROJECTIONS
        "bool use_gelu, bool norm_first, float eps, Tensor norm_weight_1, Tensor norm_bias_1, "
        "Tensor norm_weight_2, Tensor norm_bias_2, Tensor ffn_weight_1, Tensor ffn_bias_1, "
        "Tensor ffn_weight_2, Tensor ffn_bias_2, Tensor? mask=None, int? mask_type=None)");

}  // namespace
}  // namespace tensmith::ops
