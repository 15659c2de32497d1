#include "passes/quantization/coded_operand.h"

#include <algorithm>

#include "ir/builder.h"
#include "ir/graph_queries.h"
#include "ir/known_values.h"
#include "ops/narrow.h"
#include "ops/quantization.h"
#include "passes/fold_constants.h"

namespace tensmith::quantization {
namespace {

// Keeps the search short, however many products share a chain.
constexpr int kMaxSteps = 32;

}  // namespace

std::optional<CodedOperand> CodedOperand::behind(Value x) {
  CodedOperand found;
  for (int step = 0; step < kMaxSteps; ++step) {
    const Node& node = *x.node;
    if (ops::is_decoding(node)) {
      found.decoding_ = &node;
      return found;
    }
    const bool casts =
        node.prim == Prim::convert && is_float(x.dtype()) && is_float(node.operands[0].dtype());
    if (has_trait(node.prim, trait::view)) {
      found.views_.push_back(&node);
    } else if (!casts && node.prim != Prim::clone) {
      break;
    }
    x = node.operands[0];
  }
  return std::nullopt;
}

Value CodedOperand::offsets() const {
  const auto wide = [&](int part) { return prims::convert(decoding_->operands[part], DType::i16); };
  return viewed(prims::apply(Prim::sub, {wide(0), wide(1)}));
}

Value CodedOperand::codes_as(DType wanted) const {
  if (wanted == dtype()) return codes();
  const Value bytes = prims::bitcast(decoding_->operands[0], wanted);
  const Value top = prims::full_like(bytes, shift_between(dtype(), wanted));
  return viewed(prims::apply(Prim::bitwise_xor, {bytes, top}));
}

std::optional<int64_t> CodedOperand::known_zero_point() const {
  if (!has_whole_zero_points()) return std::nullopt;
  Value zero = without_views(decoding_->operands[1]);
  if (zero.node->prim == Prim::literal) {
    zero = fold_literal(zero.graph(), zero.node->attributes.data("data")).value_or(zero);
  }
  const std::optional<Element> known = splat_value(zero);
  return known ? std::optional(std::get<int64_t>(*known)) : std::nullopt;
}

int64_t CodedOperand::widest_offset() const {
  const auto [low, high] = ops::integer_range(dtype());
  const std::optional<int64_t> zero = known_zero_point();
  return zero ? std::max(high - *zero, *zero - low) : high - low;
}

Value CodedOperand::viewed(Value part) const {
  for (size_t at = views_.size(); at-- > 0;) {
    part = part.graph().emit(views_[at]->prim, {part}, views_[at]->attributes)[0];
  }
  return part;
}

int64_t shift_between(DType from, DType to) {
  return ops::integer_range(to).low - ops::integer_range(from).low;
}

}  // namespace tensmith::quantization
