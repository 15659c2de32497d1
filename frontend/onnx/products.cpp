// Matrix products, and attention.

#include <optional>

#include "frontend/onnx/operands.h"
#include "ir/error.h"
#include "ops/ops.h"

namespace tensmith::onnx {
namespace {

using namespace ops;

Value lower_matmul(Operation& op) {
  const Values operands = of_one_type({op.input(0), op.input(1)});
  return matmul(operands[0], operands[1]);
}
ONNX_OP(MatMul, lower_matmul);

Value lower_gemm(Operation& op) {
  of_one_type({op.input(0), op.input(1)});
  const auto matrix = [&](size_t position, const std::string& transposed) {
    const Value x = op.input(position);
    if (x.rank() != 2) fail("input ", position, " must be a matrix, not ", to_string(x.type()));
    return op.flag(transposed) ? transpose(x, 0, 1) : x;
  };
  const auto factor = [&](const std::string& name) {
    const double value = op.number(name, 1);
    if (value == 1) return Scalar(1);
    float_input(op);
    return Scalar(value);
  };
  op.ignore("broadcast");
  const Value a = matrix(0, "transA");
  const Value b = matrix(1, "transB");
  const Scalar alpha = factor("alpha");
  const Scalar beta = factor("beta");
  if (const OptionalValue addend = op.optional_input(2)) return addmm(*addend, a, b, beta, alpha);
  return alpha.equals(1) ? matmul(a, b) : matmul(a, b) * alpha;
}
ONNX_OP(Gemm, lower_gemm);

ONNX_OP(Einsum,
        [](Operation& op) { return einsum(op.text("equation"), of_one_type(op.inputs())); });

// [batch, length, heads * features] becomes [batch, heads, length, features].
Value with_head_axis(Operation& op, size_t position, const std::string& heads_attribute) {
  const Value x = float_input(op, position);
  if (x.rank() != op.input(0).rank() || (x.rank() != 3 && x.rank() != 4)) {
    fail("the query, key and value must all have rank 3 or all rank 4, unlike ",
         to_string(x.type()));
  }
  if (x.rank() == 4) {
    op.ignore(heads_attribute);
    return x;
  }
  const int64_t heads = op.integer(heads_attribute);
  if (heads < 1) fail(heads_attribute, " must be positive, not ", heads);
  return transpose(unflatten(x, 2, {heads, floor_div(x.size(2), heads)}), 1, 2);
}

// A node may give both a mask and `is_causal`, which then make one mask.
Value attention_mask(Value mask, Value query, Value key, bool is_causal) {
  require_rank_from(mask, 1);
  require(mask.graph(), is_equal(mask.size(-1), key.size(2)), [&] {
    return concat("the mask ", to_string(mask.type()), " does not cover the keys ",
                  to_string(key.type()));
  });
  if (mask.dtype() != DType::boolean) mask = to(mask, query.dtype());
  if (!is_causal) return mask;
  const Value past = tril(ones(mask.graph(), {query.size(2), key.size(2)}, DType::boolean));
  return mask.dtype() == DType::boolean ? mask & past : where(past, mask, lowest(mask.dtype()));
}

Value lower_attention(Operation& op) {
  const Value query = with_head_axis(op, 0, "q_num_heads");
  const Value key = with_head_axis(op, 1, "kv_num_heads");
  const Value value = with_head_axis(op, 2, "kv_num_heads");
  if (op.number("softcap", 0) != 0) fail("a softcap is not supported");
  op.require_default("softmax_precision", 1);
  op.ignore("qk_matmul_output_mode");
  const bool is_causal = op.flag("is_causal");
  OptionalValue mask = op.optional_input(3);
  if (mask) mask = attention_mask(*mask, query, key, is_causal);
  const Value y = attention(query, key, value, mask, is_causal && !mask,
                            op.has("scale") ? std::optional(op.number("scale")) : std::nullopt,
                            query.size(1) != key.size(1));
  return op.input(0).rank() == 3 ? flatten(transpose(y, 1, 2), 2) : y;
}
ONNX_OP(Attention, lower_attention);

}  // namespace
}  // namespace tensmith::onnx
