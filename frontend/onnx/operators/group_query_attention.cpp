// ONNX Runtime's GroupQueryAttention. Each sequence of the batch has a length of its own, and its
// cache fills from row 0.

#include <optional>
#include <string>

#include "frontend/onnx/operands.h"
#include "frontend/onnx/operators/heads.h"
#include "frontend/onnx/operators/rotary.h"
#include "ir/builder.h"
#include "ir/error.h"
#include "ops/ops.h"
#include "ops/quantization.h"

namespace tensmith::onnx {
namespace {

using namespace ops;

// The positions of the inputs after the query, the key and the value.
constexpr size_t kPastKey = 3, kPastValue = 4, kLastPositions = 5, kTotalLength = 6, kCosines = 7,
                 kSines = 8, kPositions = 9, kScoreBias = 10, kSinks = 11, kKeyScale = 12,
                 kValueScale = 13, kQueryLengths = 16;

// Without a key, the query holds the heads of all three.
Heads grouped_heads(Operation& op) {
  const int64_t queries = head_count(op, "num_heads");
  const int64_t keys = head_count(op, "kv_num_heads");
  const Value x = ranked_input(op, 0, 3);
  if (op.optional_input(1)) {
    return {split_heads(x, queries), split_heads(ranked_input(op, 1, 3), keys),
            split_heads(ranked_input(op, 2, 3), keys)};
  }
  const Values parts =
      split_with_sizes(split_heads(x, queries + (2 * keys)), {queries, keys, keys}, 1);
  return {parts[0], parts[1], parts[2]};
}

// Counts of tokens, each i64[batch, 1, 1, 1].
struct Lengths {
  Value total;   // with this step's
  Value before;  // this step's first query
  Value cached;  // in the past: the same, unless this step brings no keys
};

Lengths lengths_of(Operation& op, const Heads& heads, const Expr& longest) {
  const auto per_sequence = [&](size_t position, std::string_view role) {
    const Value list = flatten(to(index_input(op, position), DType::i64));
    return along_axis(conform(list, {heads.query.size(0)}, role), 0, 4);
  };
  const Value total = per_sequence(kLastPositions, "seqlens_k") + 1;
  require_all((total > 0) & (total <= longest), [] {
    return std::string("seqlens_k must be at least 0, and less than total_sequence_length");
  });
  if (!op.optional_input(kQueryLengths)) {
    return {total, maximum(total - heads.query.size(2), 0), maximum(total - heads.key.size(2), 0)};
  }
  const Value fresh = per_sequence(kQueryLengths, "query_seqlens");
  require_all((fresh >= 0) & (fresh <= minimum(total, heads.query.size(2))), [] {
    return std::string("query_seqlens must not be negative, nor exceed the chunk or the sequence");
  });
  return {total, total - fresh, total - fresh};
}

Value counting_along(Graph& graph, const Expr& size, int64_t axis) {
  return along_axis(prims::iota(graph, size), axis, 4);
}

// A prompt counts on from the first of the given positions. The padding of a chunk takes the
// sequence's last position, which the tables are sure to have.
Value token_positions(Operation& op, const Expr& count, const Lengths& lengths,
                      const Expr& longest) {
  const Value steps = unsqueeze(prims::iota(op.graph(), count), 0);
  const bool is_chunk = op.optional_input(kQueryLengths).has_value();
  if (!op.optional_input(kPositions)) {
    const Value counted = flatten(lengths.before, 1) + steps;
    return is_chunk ? minimum(counted, flatten(lengths.total, 1) - 1) : counted;
  }
  const Value given = to(index_input(op, kPositions), DType::i64);
  if (is_chunk) return given;
  const Value is_prompt = Scalar(is_equal(count, longest)).to_tensor(op.graph(), DType::boolean);
  return where(is_prompt, select(flatten(given), 0, 0) + steps, given);
}

void apply_rotary(Operation& op, Heads& heads, const Lengths& lengths, const Expr& longest) {
  const bool interleaved = op.flag("rotary_interleaved");
  if (!op.flag("do_rotary")) {
    for (const size_t unused : {kCosines, kSines, kPositions}) op.optional_input(unused);
    return;
  }
  const Value positions = token_positions(op, heads.query.size(2), lengths, longest);
  const Angles angles = angles_at(op.input(kCosines), op.input(kSines), positions);
  heads.query = rotate(heads.query, angles, interleaved);
  if (heads.key.size(2) != 0) heads.key = rotate(heads.key, angles, interleaved);
}

// The rows of `x` that `rows`, [batch, 1, count, 1], names; zeros for the row after the last.
Value take_rows(Value x, Value rows) {
  return gather(pad(x, {0, 0, 0, 1}), 2, broadcast_to(rows, with_size(x.shape(), 2, rows.size(2))));
}

// `count` rows: the first `kept` of the past, then the fresh ones, then zeros.
Value cache_with(Value past, Value kept, Value fresh, const Expr& count) {
  past = conform(past, with_size(fresh.shape(), 2, past.size(2)), "a past");
  of_one_type({past, fresh});
  const Value rows = counting_along(past.graph(), count, 2);
  return where(rows < kept, restate_axis(pad(past, {0, 0, 0, count - past.size(2)}), 2, count),
               take_rows(fresh, clamp(rows - kept, 0, fresh.size(2))));
}

// `declare_state` knows this composite, and makes it write only the fresh rows of a state.
Value extend_cache(Value past, Value kept, Value fresh, const Expr& count) {
  past = conform(past, with_size(fresh.shape(), 2, past.size(2)), "a past");
  return prims::composite("extend_cache", {past, kept, fresh}, {}, [&](const Values& x) {
    return Values{cache_with(x[0], x[1], x[2], count)};
  })[0];
}

// A cache the size of a window drops its oldest rows several at a time. Gives how many it has
// dropped of that many tokens.
Value dropped_rows(Value tokens, const Expr& capacity, int64_t window) {
  const Expr at_once = capacity - window + 1;
  return trunc_divide(maximum(tokens - capacity, 0) + (at_once - 1), at_once) * at_once;
}

// How a cache stores keys or values: as they are, as i8, or two to a byte. Those count from -8, and
// the first is in the low bits.
class CacheCoding {
 public:
  CacheCoding(Operation& op, const std::string& attribute, size_t scale_position, Value x)
      : dtype_(x.dtype()), bits_(op.integer("kv_cache_bit_width", 0)) {
    const std::string kind = op.choice(attribute, {"NONE", "PER_TENSOR", "PER_CHANNEL"});
    if (kind == "NONE") return;
    if (bits_ != 4 && bits_ != 8) fail("kv_cache_bit_width must be 4 or 8, not ", bits_);
    scale_ = reshape(widen(float_input(op, scale_position)),
                     kind == "PER_TENSOR" ? Shape() : Shape{x.size(1), 1, x.size(3)});
  }

  Value encode(Value x) const {
    if (!scale_) return x;
    const Value codes = quantize(x, {*scale_, zeros(x.graph(), {}, DType::i8)});
    if (bits_ == 8) return codes;
    const Value pairs =
        unflatten(to(clamp(codes, -8, 7) + 8, DType::u8), 3, {floor_div(x.size(3), 2), 2});
    return select(pairs, 4, 0) + select(pairs, 4, 1) * 16;
  }

  Value decode(Value codes) const {
    if (!scale_) return codes;
    Value numbers = to(codes, scale_->dtype());
    if (bits_ == 4) {
      const Value high = floor(numbers * (1.0 / 16));
      numbers = flatten(stack({numbers - high * 16, high}, 4), 3) - 8;
    }
    return to(numbers * *scale_, dtype_);
  }

 private:
  DType dtype_;
  int64_t bits_;
  OptionalValue scale_;
};

struct Cache {
  Value key, value;  // the outputs
  Value origin;      // the position of the first key that is attended to
};

// Puts the past before the keys and the values of `heads`.
Cache update_cache(Operation& op, Heads& heads, const Lengths& lengths, const Expr& longest,
                   int64_t window) {
  Graph& graph = op.graph();
  const bool has_past = op.optional_input(kPastKey) || op.optional_input(kPastValue);
  const auto past_of = [&](size_t position, Value fresh) {
    return has_past ? op.input(position) : narrow(fresh, 2, 0, 0);
  };
  const Value past_key = past_of(kPastKey, heads.key);
  require_rank_from(past_key, 4);
  const Expr capacity = past_key.size(2);
  const Value past_value = conform(past_of(kPastValue, heads.value), past_key.shape(), "a past");

  if (!op.flag("sliding_window_cache")) {
    require_all(lengths.cached <= capacity,
                [] { return std::string("seqlens_k counts more tokens than the past holds"); });
    const Expr rows = max(capacity, longest);
    // The padding of a chunk may reach past the end of the cache.
    const auto extend = op.optional_input(kQueryLengths) ? cache_with : extend_cache;
    const Value key = extend(past_key, lengths.cached, heads.key, rows);
    const Value value = extend(past_value, lengths.cached, heads.value, rows);
    heads.key = prims::slice_axis(key, 2, 0, longest);
    heads.value = prims::slice_axis(value, 2, 0, longest);
    return {key, value, full_like(lengths.total, 0)};
  }

  require(graph, window > 0 ? is_at_most(window, capacity) : 0, [] {
    return std::string("a sliding_window_cache must hold local_window_size rows, and at least 1");
  });
  const Value origin = dropped_rows(lengths.cached, capacity, window);
  const Expr rows = capacity + heads.key.size(2);
  heads.key = cache_with(past_key, lengths.cached - origin, heads.key, rows);
  heads.value = cache_with(past_value, lengths.cached - origin, heads.value, rows);
  const Value resident =
      dropped_rows(lengths.total, capacity, window) + counting_along(graph, capacity, 2);
  const Value sources = where(resident < lengths.total, resident - origin, rows);
  return {take_rows(heads.key, sources), take_rows(heads.value, sources), origin};
}

// Its columns are positions in the sequence.
Value bias_of_cached_keys(Operation& op, const Heads& heads, Value origin) {
  const Value bias = ranked_input(op, kScoreBias, 4);
  const Expr keys = heads.key.size(2);
  if (!op.flag("sliding_window_cache")) return narrow(bias, 3, 0, keys);
  const Shape shape = with_size(bias.shape(), 0, origin.size(0));
  const Value columns = minimum(origin + counting_along(op.graph(), keys, 3), bias.size(3) - 1);
  return gather(broadcast_to(bias, shape), 3, broadcast_to(columns, with_size(shape, 3, keys)));
}

Values lower_group_query_attention(Operation& op) {
  op.ignore("qk_norm_epsilon");
  const bool is_causal = op.flag("causal", true);
  const int64_t window = op.integer("local_window_size", -1);
  if (window >= 0 && !is_causal) fail("local_window_size needs causal=1");

  Heads heads = grouped_heads(op);
  const Value stated = as_scalar(index_input(op, kTotalLength), "total_sequence_length");
  const Expr longest = integers(stated, 0, "total_sequence_length")[0];
  const Lengths lengths = lengths_of(op, heads, longest);
  apply_rotary(op, heads, lengths, longest);
  const CacheCoding key_coding(op, "k_quant_type", kKeyScale, heads.key);
  const CacheCoding value_coding(op, "v_quant_type", kValueScale, heads.value);
  heads = {heads.query, key_coding.encode(heads.key), value_coding.encode(heads.value)};
  const Cache cache = update_cache(op, heads, lengths, longest, window);
  heads = {heads.query, key_coding.decode(heads.key), value_coding.decode(heads.value)};

  Scoring scoring;
  scoring.scale = nonzero_scale(op);
  scoring.softcap = op.number("softcap", 0);
  if (op.optional_input(kScoreBias)) {
    scoring.masks.push_back(bias_of_cached_keys(op, heads, cache.origin));
  }
  const Value keys = key_positions(heads);
  const Value own = lengths.before + counting_along(op.graph(), heads.query.size(2), 2);
  const Value last =
      (is_causal ? minimum(own, lengths.total - 1) : lengths.total - 1) - cache.origin;
  scoring.masks.push_back(window < 0 ? keys <= last : (keys <= last) & (keys > last - window));
  scoring.sinks = op.optional_input(kSinks);
  if (op.integer("smooth_softmax", 0) == 1 && !scoring.sinks) {
    scoring.sinks = zeros(op.graph(), {heads.query.size(1)});
  }

  const Attended attended = attend(heads, scoring);
  Values outputs = {join_heads(attended.result), cache.key, cache.value};
  const int64_t stage = op.integer("qk_output", 0);
  if (stage < 0 || stage > 2) fail("qk_output must be 0, 1 or 2, not ", stage);
  if (stage != 0 && !op.flag("sliding_window_cache")) {
    outputs.push_back(stage == 2 ? attended.weights
                                 : where(scoring.masks.back(), attended.masked, 0));
  }
  return outputs;
}
ONNX_EXTENSION(GroupQueryAttention, lower_group_query_attention);

}  // namespace
}  // namespace tensmith::onnx
