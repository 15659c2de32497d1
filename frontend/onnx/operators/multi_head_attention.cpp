// ONNX Runtime's Attention and QAttention, which project their input, and MultiHeadAttention.

#include <array>
#include <limits>
#include <optional>

#include "frontend/onnx/operands.h"
#include "frontend/onnx/operators/heads.h"
#include "frontend/onnx/operators/quantization.h"
#include "ir/builder.h"
#include "ir/error.h"
#include "ops/ops.h"

namespace tensmith::onnx {
namespace {

using namespace ops;

// A list has the end of each sequence. One of twice the batch's size goes on with their starts, and
// one of three times that plus 2 with offsets that add nothing.
Value keys_in_range(Value list, const Heads& heads) {
  Graph& graph = list.graph();
  const Expr batch = heads.query.size(0);
  const Expr size = list.size(0);
  const Expr has_starts = is_equal(size, 2 * batch);
  require(graph, max(max(is_equal(size, batch), has_starts), is_equal(size, 3 * batch + 2)), [&] {
    return concat("the mask ", to_string(list.type()), " does not fit a batch of ",
                  to_string(batch));
  });
  const auto from = [&](const Expr& first) {
    return along_axis(prims::slice_axis(list, 0, first, batch), 0, 4);
  };
  const Value keys = along_axis(prims::iota(graph, heads.key.size(2)), 3, 4);
  const Value before_end = keys < from(0);
  if (size == batch) return before_end;
  return before_end & (keys >= from(has_starts * batch) * has_starts);
}

// True for the keys that count, with the rank of the scores.
Value unpadded_keys(Value mask, const Heads& heads) {
  if (mask.rank() == 1) return keys_in_range(mask, heads);
  if (mask.rank() == 2) return unsqueeze(unsqueeze(mask > 0, 1), 1);
  if (mask.rank() == 3) return unsqueeze(mask > 0, 1);
  fail("the mask must have rank 1, 2 or 3, unlike ", to_string(mask.type()));
}

// Padding lowers a score by a finite amount. Where that is the lowest float, it ties with the
// causal mask, so a query that sees only padding weighs all keys alike.
Scoring padded_scoring(Operation& op, const Heads& heads, const Expr& past, size_t mask_position,
                       OptionalValue bias) {
  Scoring scoring;
  scoring.scale = nonzero_scale(op);
  const bool is_causal = op.flag("unidirectional");
  const bool is_aligned = heads.key.size(2) == past + heads.query.size(2);
  // The last query sees all keys, even if there are more new keys than queries.
  const Value queries = query_positions(heads);
  Value seen = key_positions(heads) <= queries + past;
  if (!is_aligned) seen = seen | eq(queries, heads.query.size(2) - 1);
  const double filter = op.number("mask_filter_value", -10000);
  if (bias) scoring.masks.push_back(of_one_type({heads.query, *bias})[1]);
  if (op.optional_input(mask_position)) {
    const Value counts = unpadded_keys(index_input(op, mask_position), heads);
    const bool ties = is_causal && filter == std::numeric_limits<float>::lowest();
    const Value zero = zeros(op.graph(), {}, compute_type(heads.query.dtype()));
    scoring.masks.push_back(where(ties ? counts & seen : counts, zero, filter));
    if (ties) return scoring;
  }
  if (is_causal && is_aligned) scoring.causal_offset = past;
  if (is_causal && !is_aligned) scoring.masks.push_back(seen);
  return scoring;
}

// The features of the query, the key and the value lie side by side in `projected`. The past and
// the present stack the keys and the values.
Values attend_to_projection(Operation& op, Value projected, size_t mask_position,
                            OptionalValue past, OptionalValue bias) {
  op.require_default("do_rotary", 0);
  op.require_default("past_present_share_buffer", 0);
  op.ignore("rotary_embedding_dim");
  const Exprs widths = op.has("qkv_hidden_sizes") ? to_exprs(op.ints("qkv_hidden_sizes"))
                                                  : Exprs(3, floor_div(projected.size(2), 3));
  if (widths.size() != 3) fail("qkv_hidden_sizes must hold 3 sizes, not ", widths.size());
  const Values parts = split_with_sizes(projected, widths, 2);
  const int64_t count = head_count(op, "num_heads");
  Heads heads = {split_heads(parts[0], count), split_heads(parts[1], count),
                 split_heads(parts[2], count)};
  Expr past_length = 0;
  if (past) {
    require_rank_from(*past, 5);
    const Value both = conform(*past, with_size(past->shape(), 0, 2), "a past");
    past_length = prepend_past(heads, select(both, 0, 0), select(both, 0, 1));
  }
  Values present;
  if (op.wants_output(1)) {
    present = {stack({heads.key, heads.value}, 0)};
    heads.key = select(present[0], 0, 0);
    heads.value = select(present[0], 0, 1);
  }
  const Scoring scoring = padded_scoring(op, heads, past_length, mask_position, bias);
  present.insert(present.begin(), join_heads(attend(heads, scoring).result));
  return present;
}

Values lower_projecting_attention(Operation& op) {
  const Value x = ranked_input(op, 0, 3);
  const Value weight = ranked_input(op, 1, 2);
  const Value projected = op.optional_input(2)
                              ? addmm(conform(op.input(2), {weight.size(1)}, "a bias"), x, weight)
                              : matmul(x, weight);
  return attend_to_projection(op, projected, 3, op.optional_input(4), op.optional_input(5));
}
ONNX_EXTENSION(Attention, lower_projecting_attention);

Values lower_quantized_attention(Operation& op) {
  const Value x = codes_input(op, 0);
  const Value weight = codes_input(op, 1);
  if (x.rank() != 3 || weight.rank() != 2) {
    fail("cannot project ", to_string(x.type()), " by ", to_string(weight.type()));
  }
  const auto per_column = [&](Value factor) {
    return per_slice(factor, weight, 1, "a scale or zero point");
  };
  const Value sums =
      integer_matmul(x, as_scalar(zero_point_input(op, 6, x.dtype()), "the input's zero point"),
                     weight, per_column(zero_point_input(op, 7, weight.dtype())));
  const Value scale = widen(as_scalar(scale_input(op, 3), "the input's scale")) *
                      widen(per_column(scale_input(op, 4)));
  const Value bias = conform(float_input(op, 2), {weight.size(1)}, "a bias");
  const Value projected = to(to(sums, DType::f32) * scale + bias, bias.dtype());
  return attend_to_projection(op, projected, 5, op.optional_input(8), {});
}
ONNX_EXTENSION(QAttention, lower_quantized_attention);

// Packed tensors are [batch, length, heads, 2 or 3, features].
Value packed_part(Value packed, int64_t parts, int64_t part) {
  const Value x = conform(packed, with_size(packed.shape(), 3, parts), "a packed input");
  return flatten(select(x, 3, part), 2);
}

// Each is [batch, length, features], but for keys and values that come as heads.
Values unpacked_inputs(Operation& op) {
  const Value query = float_input(op);
  if (query.rank() == 5) {
    return {packed_part(query, 3, 0), packed_part(query, 3, 1), packed_part(query, 3, 2)};
  }
  const Value key = float_input(op, 1);
  if (key.rank() == 5) {
    return {ranked_input(op, 0, 3), packed_part(key, 2, 0), packed_part(key, 2, 1)};
  }
  const int64_t rank = key.rank() == 4 ? 4 : 3;
  return {ranked_input(op, 0, 3), ranked_input(op, 1, rank), ranked_input(op, 2, rank)};
}

// Keys and values that come as heads are from an earlier call, which has added their bias.
Heads biased_heads(Operation& op) {
  Values parts = unpacked_inputs(op);
  const int64_t count = head_count(op, "num_heads");
  Values biases;
  if (const OptionalValue bias = op.optional_input(3)) {
    Exprs widths;
    for (const Value part : parts) widths.push_back(part.size(-1) * (part.rank() == 4 ? count : 1));
    const Value all = conform(*bias, {widths[0] + widths[1] + widths[2]}, "a bias");
    biases = split_with_sizes(of_one_type({parts[0], all})[1], widths, 0);
  }
  for (size_t i = 0; i < parts.size(); ++i) {
    if (parts[i].rank() == 4) continue;
    parts[i] = split_heads(biases.empty() ? parts[i] : parts[i] + biases[i], count);
  }
  return {parts[0], parts[1], parts[2]};
}

// `beams`, [batch, beams, capacity], names the beam whose past holds each token.
Value past_of_beams(Value past, Value beams) {
  require_rank_from(beams, 3);
  const Value first = along_axis(prims::iota(past.graph(), beams.size(0)), 0, 3) * beams.size(1);
  const Value rows = flatten(narrow(beams, 2, 0, past.size(2)) + first, 0, 1);
  return gather(past, 0, broadcast_to(unsqueeze(unsqueeze(rows, 1), 3), past.shape()));
}

// With `past_sequence_length`, the past is a buffer that is filled that far. The present is the
// same buffer with the new rows.
Values lower_multi_head_attention(Operation& op) {
  Heads heads = biased_heads(op);
  std::array pasts = {op.optional_input(6), op.optional_input(7)};
  Values buffers;
  if (op.optional_input(8)) {
    const Expr filled = single_integer(index_input(op, 8), 0, "past_sequence_length");
    for (const size_t i : {0, 1}) {
      const Value buffer = ranked_input(op, 6 + i, 4);
      const Value fresh = i == 0 ? heads.key : heads.value;
      buffers.push_back(slice_scatter(buffer, fresh, 2, filled, filled + fresh.size(2)));
      const Value past = narrow(buffer, 2, 0, filled);
      pasts[i] = op.optional_input(9) ? past_of_beams(past, index_input(op, 9)) : past;
    }
  }
  const Expr past = prepend_past(heads, pasts[0], pasts[1]);
  if (buffers.empty()) buffers = {heads.key, heads.value};
  const Attended attended = attend(heads, padded_scoring(op, heads, past, 4, op.optional_input(5)));
  return {join_heads(attended.result), buffers[0], buffers[1], attended.masked};
}
ONNX_EXTENSION(MultiHeadAttention, lower_multi_head_attention);

}  // namespace
}  // namespace tensmith::onnx
