#include "codegen/cpu/products/code_form.h"

#include <algorithm>
#include <bit>

#include "ir/kernel_body.h"

namespace tensmith::cpu {
namespace {

constexpr int64_t kShortestGroup = 16;
constexpr int64_t kLongestGroup = 256;

// The operands of the operation at that position, if it computes `prim`.
const std::vector<int>* operands_if(const Body& body, int position, Prim prim) {
  return computes(body[position], prim) ? &body[position].operands : nullptr;
}

bool shares_scales(const Stage& stage, int word, int64_t group) {
  const Expr& depth = stage.serial[0];
  if (mod(extent_of(depth), group) != 0) return false;
  const Expr step = Expr::counter("step", group);
  const Expr row = Expr::counter("group", floor_div(extent_of(depth), group)) * group + step;
  return std::ranges::none_of(stage.factor, [&](const Op& op) {
    return op.kind == Op::Kind::load && &op != &stage.factor[word] &&
           depends_on(substitute(op.index, {{depth, row}}), step);
  });
}

}  // namespace

std::optional<CodeForm> code_form_of(const Stage& product) {
  const Body& body = product.factor;
  if (product.panel == 0 || product.serial.size() != 1) return std::nullopt;
  const auto* scaled = operands_if(body, static_cast<int>(body.size()) - 1, Prim::mul);
  const auto* offset = scaled ? operands_if(body, scaled->front(), Prim::sub) : nullptr;
  const auto* code = offset ? operands_if(body, offset->front(), Prim::convert) : nullptr;
  const auto* masked = code ? operands_if(body, code->front(), Prim::bitwise_and) : nullptr;
  const auto* shifted = masked ? operands_if(body, masked->front(), Prim::shift_right) : nullptr;
  if (shifted == nullptr || body[shifted->front()].kind != Op::Kind::load) return std::nullopt;
  const auto mask = static_cast<uint64_t>(std::get<int64_t>(body[masked->back()].value));
  CodeForm form{.word = shifted->front(),
                .zero = offset->back(),
                .scale = scaled->back(),
                .bits = std::popcount(mask)};
  for (form.group = kLongestGroup; form.group >= kShortestGroup; form.group /= 2) {
    if (shares_scales(product, form.word, form.group)) return form;
  }
  return std::nullopt;
}

}  // namespace tensmith::cpu
