#include "passes/quantization/packed_codes.h"

#include "ops/ops.h"
#include "passes/analysis/view_index.h"
#include "passes/builders/operand_forms.h"

namespace tensmith::quantization {
namespace {

using namespace ops;

constexpr int64_t kLeastGroup = 16;
// A kernel takes the zero point off a group's sum, which loses more as that grows.
constexpr int64_t kLargestGroup = 256;

std::optional<int64_t> group_of(Value scales, Value zero_points) {
  const Placement scale(scales);
  const Placement zero_point(zero_points);
  for (int64_t group = kLargestGroup; group >= kLeastGroup; group /= 2) {
    if ((group == kLeastGroup || mod(scales.size(0), group) == 0) &&
        scale.repeats_in_runs(0, group) && zero_point.repeats_in_runs(0, group)) {
      return group;
    }
  }
  return std::nullopt;
}

Value stored_unless_uniform(Value x) {
  return Placement(x).position.is_constant() ? x : prims::clone(x);
}

Value words_of(Value codes, const Expr& depth, int64_t bits) {
  Graph& graph = codes.graph();
  const int64_t steps = 32 / bits;
  codes =
      prims::reshape(padded_to(codes, 0, depth), {floor_div(depth, steps), steps, codes.size(1)});
  const Value shifts = to(prims::positions(graph, codes.shape(), 1), DType::i32) * bits;
  const Value fields = prims::apply(Prim::shift_left, {to(codes, DType::i32), shifts});
  return prims::clone(reduce(Prim::sum, fields, {1}, false));
}

}  // namespace

std::optional<Value> packed_matrix(const CodedOperand& operand, bool transposed) {
  const auto matrix = [&](Value x) { return transposed ? prims::transpose(x, {1, 0}) : x; };
  const Value codes = matrix(operand.codes());
  const Value scales = matrix(operand.scales());
  const Value zero_points = matrix(operand.zero_points());
  const std::optional<int64_t> group = group_of(scales, zero_points);
  if (!group) return std::nullopt;
  const Shape groups = {ceil_div(codes.size(0), *group), codes.size(1)};
  const auto by_group = [&](Value x) { return prims::slice(x, {0, 0}, {*group, 1}, groups); };

  // Signed codes are stored with half their range added, and so are their zero points.
  const int64_t bits = operand.bits() <= 4 ? 4 : 8;
  const int64_t shift = operand.dtype() == DType::i8 ? int64_t{1} << (bits - 1) : 0;
  const auto shifted = [&](Value x) {
    return x.dtype() == operand.dtype() ? to(to(x, DType::i32) + shift, DType::u8)
                                        : to(x, DType::f32) + shift;
  };
  const std::optional<int64_t> known = operand.known_zero_point();
  const Value zeros = known ? prims::full(codes.graph(), {DType::u8, groups}, *known + shift)
                            : prims::clone(shifted(by_group(zero_points)));
  const Value words = words_of(shifted(codes), groups[0] * *group, bits);
  return codes.graph().emit(Prim::unpack, {words, stored_unless_uniform(by_group(scales)), zeros},
                            {{"bits", Expr(bits)}})[0];
}

}  // namespace tensmith::quantization
