// The Attention operator of the default domain.

#include <array>
#include <optional>

#include "frontend/onnx/element_type.h"
#include "frontend/onnx/operands.h"
#include "frontend/onnx/operators/heads.h"
#include "ir/error.h"
#include "ops/ops.h"

namespace tensmith::onnx {
namespace {

using namespace ops;

Value with_head_axis(Operation& op, size_t position, const std::string& heads_attribute) {
  const Value x = float_input(op, position);
  if (x.rank() != op.input(0).rank() || (x.rank() != 3 && x.rank() != 4)) {
    fail("the query, key and value must all have rank 3 or all rank 4, unlike ",
         to_string(x.type()));
  }
  if (x.rank() == 3) return split_heads(x, head_count(op, heads_attribute));
  op.ignore(heads_attribute);
  return x;
}

// A mask hides the keys beyond its end. Before opset 24, one of a single column broadcasts instead.
Value mask_for_all_keys(Value mask, Value key, int opset) {
  if (mask.rank() == 0 || mask.size(-1) == key.size(2)) return mask;
  if (mask.size(-1) == 1 && opset < 24) return mask;
  require(mask.graph(), is_at_most(mask.size(-1), key.size(2)), [&] {
    return concat("the mask ", to_string(mask.type()), " is longer than the keys ",
                  to_string(key.type()));
  });
  const bool selects = mask.dtype() == DType::boolean;
  return pad(selects ? mask : to(mask, compute_type(key.dtype())),
             {0, max(key.size(2) - mask.size(-1), 0)}, "constant",
             selects ? Scalar(false) : Scalar(-infinity));
}

Values lower_attention(Operation& op) {
  Heads heads = {with_head_axis(op, 0, "q_num_heads"), with_head_axis(op, 1, "kv_num_heads"),
                 with_head_axis(op, 2, "kv_num_heads")};
  const Expr past = prepend_past(heads, op.optional_input(4), op.optional_input(5));

  Scoring scoring;
  if (op.has("scale")) scoring.scale = op.number("scale");
  scoring.softcap = op.number("softcap", 0);
  scoring.in_float64 = element_type(op.integer("softmax_precision", 1)) == DType::f64;
  const bool is_causal = op.flag("is_causal");
  if (const OptionalValue mask = op.optional_input(3)) {
    scoring.masks.push_back(mask_for_all_keys(*mask, heads.key, op.opset()));
  }
  if (op.opset() >= 24 && op.optional_input(6)) {
    // The queries are the last tokens before the padding, as in ONNX Runtime.
    const Value list = conform(index_input(op, 6), {heads.query.size(0)}, "nonpad_kv_seqlen");
    Value ends = along_axis(list, 0, 4);
    if (is_causal) ends = query_positions(heads) + (ends + (1 - heads.query.size(2)));
    scoring.masks.push_back(key_positions(heads) < ends);
  } else if (is_causal) {
    scoring.causal_offset = past;
  }

  const Attended attended = attend(heads, scoring);
  const std::array stages = {attended.products, attended.capped, attended.masked, attended.weights};
  const int64_t mode = op.integer("qk_matmul_output_mode", 0);
  if (mode < 0 || mode >= std::ssize(stages)) {
    fail("qk_matmul_output_mode must be 0, 1, 2 or 3, not ", mode);
  }
  return {op.input(0).rank() == 3 ? join_heads(attended.result) : attended.result, heads.key,
          heads.value, stages[mode]};
}
ONNX_OP(Attention, lower_attention);

}  // namespace
}  // namespace tensmith::onnx
