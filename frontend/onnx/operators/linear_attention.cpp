// The layers that carry a state of fixed size in place of a key-value cache. ONNX Runtime's domain
// has them too.

#include <optional>
#include <string>

#include "frontend/onnx/operands.h"
#include "frontend/onnx/operators/heads.h"
#include "ir/builder.h"
#include "ir/error.h"
#include "ops/ops.h"

namespace tensmith::onnx {
namespace {

using namespace ops;

// As [length, batch, heads, features], in the compute type.
Value heads_by_step(Value x, const Expr& heads) {
  return permute(split_heads(widen(x), heads), {2, 0, 1, 3});
}

Values lower_linear_attention(Operation& op) {
  const int64_t query_heads = head_count(op, "q_num_heads");
  const int64_t heads = head_count(op, "kv_num_heads");
  if (query_heads % heads != 0) fail("q_num_heads must be a multiple of kv_num_heads");
  const std::string rule = op.choice("update_rule", {"gated_delta", "linear", "gated", "delta"});
  const bool decays = rule.starts_with("gated");
  const bool corrects = rule.ends_with("delta");
  if (op.optional_input(4).has_value() != decays || op.optional_input(5).has_value() != corrects) {
    fail("update_rule='", rule, "' takes ", decays ? "a" : "no", " decay and ",
         corrects ? "a" : "no", " beta");
  }
  op.ignore("chunk_size");
  op.require_default("state_window", 0);

  const Value given = ranked_input(op, 0, 3);
  const auto per_token = [&](size_t position) {
    const Value x = of_one_type({given, ranked_input(op, position, 3)})[1];
    return conform(x, with_size(given.shape(), 2, x.size(2)), "an input");
  };
  const Value query = heads_by_step(given, query_heads);
  const Value key = conform(heads_by_step(per_token(1), heads), with_size(query.shape(), 2, heads),
                            "keys by step");
  const Value value = heads_by_step(per_token(2), heads);
  Values stacked = {unflatten(query, 2, {heads, query_heads / heads}), key, value};
  if (decays) stacked.push_back(exp(heads_by_step(per_token(4), heads)));
  if (corrects) stacked.push_back(heads_by_step(per_token(5), per_token(5).size(2)));

  const Shape shape = {given.size(0), heads, key.size(3), value.size(3)};
  const Value past = op.optional_input(3) ? conform(float_input(op, 3), shape, "a past state")
                                          : zeros(op.graph(), shape, given.dtype());
  // The output is read from the old state, as a product, and this token is then added to it.
  const auto step = [&](const Values& at) {
    const Value state = at[0];
    const Value queries = at[1];
    const Value column = unsqueeze(at[2], 3);
    const auto decayed = [&](Value x) {
      return decays ? x * align_to(unsqueeze(at[4], 3), shape) : x;
    };
    const auto read = [&](Value columns) {
      return matmul(transpose(decayed(columns), 2, 3), state);
    };
    Value row = unsqueeze(at[3], 2);
    if (corrects) row = (row - read(column)) * align_to(unsqueeze(at.back(), 3), shape);
    const Value y = read(transpose(queries, 2, 3)) + matmul(queries, column) * row;
    return Values{decayed(state) + column * row, y};
  };
  const Values results =
      prims::scan(op.graph(), given.size(1), {to(past, query.dtype())}, stacked, step);

  const Value y = flatten(transpose(results[1], 0, 1), 2);
  const std::optional<double> scale = nonzero_scale(op);
  const Value scaled =
      scale ? y * *scale : y * rsqrt(Scalar(key.size(3)).to_tensor(op.graph(), y.dtype()));
  return {to(scaled, given.dtype()), to(results[0], past.dtype())};
}
ONNX_OP(LinearAttention, lower_linear_attention);
ONNX_EXTENSION(LinearAttention, lower_linear_attention);

Values lower_causal_convolution(Operation& op) {
  const Value x = ranked_input(op, 0, 3);
  const Value weight = of_one_type({x, ranked_input(op, 1, 3)})[1];
  op.require_default("ndim", 1);
  op.require_default("state_window", 0);
  if (!weight.size(0).is_constant()) fail("the weight's number of channels must be fixed");
  const Expr kept = weight.size(2) - 1;
  require(op.graph(), is_at_most(0, kept), [] { return std::string("the kernel is empty"); });
  const Shape shape = with_size(x.shape(), 2, kept);
  const Value past = op.optional_input(3) ? conform(op.input(3), shape, "a past state")
                                          : zeros(op.graph(), shape, x.dtype());
  const Value all = cat(of_one_type({past, x}), 2);
  const Value y = convolve(all, weight, op.optional_input(2),
                           {.strides = {1}, .dilations = {1}, .low = {0}, .high = {0}},
                           weight.size(0).constant());
  const bool activates = op.choice("activation", {"none", "silu", "swish"}) != "none";
  return {activates ? silu(y) : y, prims::slice_axis(all, 2, x.size(2), kept)};
}
ONNX_OP(CausalConvWithState, lower_causal_convolution);
ONNX_EXTENSION(CausalConvWithState, lower_causal_convolution);

}  // namespace
}  // namespace tensmith::onnx
