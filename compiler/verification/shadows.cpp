#include "compiler/verification/shadows.h"

#include <algorithm>

#include "ir/interpreter_cases.h"

namespace tensmith::verification {
namespace {

// To the interpreter a handle is the bytes that it names. Each has the shadow of its element.
TensorData move_held(const Step& step, const Ints& result_sizes) {
  const Shadowed& x = step.operands.front();
  const Numbers of_x(x.shadow), of_kept(step.operands.back().shadow);
  if (step.node.prim == Prim::fetch) {
    const int64_t width = bit_width(step.node.types[0].dtype) / 8;
    return tabulate(result_sizes, [&](int64_t i) { return of_x[i * width]; });
  }
  const int64_t width = bit_width(x.value.dtype) / 8;
  const int64_t kept = result_sizes[0] - x.value.byte_size();
  return tabulate(result_sizes,
                  [&](int64_t i) { return i < kept ? of_kept[i] : of_x[(i - kept) / width]; });
}

}  // namespace

bool only_moves(const Node& node) {
  using enum Prim;
  if (node.prim == scatter) return node.attributes.text("combine") == "replace";
  return has_trait(node.prim, trait::view) || node.prim == clone || node.prim == pad ||
         node.prim == cat || node.prim == gather || node.prim == hold || node.prim == fetch;
}

size_t count_data_operands(const Node& node) {
  if (node.prim == Prim::gather) return 1;
  return node.prim == Prim::scatter ? 2 : node.operands.size();
}

TensorData run_additive(const Step& step, const Ints& result_sizes, Tensors data) {
  for (const Shadowed& index : step.operands.subspan(data.size())) data.push_back(index.value);
  Node node = step.node;
  const interpreter::Call call{node, data, step.value_of, DType::f64, result_sizes};
  if (has_trait(node.prim, trait::contraction)) return run_contraction(call);
  if (has_trait(node.prim, trait::reduction) || has_trait(node.prim, trait::cumulative)) {
    node.prim = has_trait(node.prim, trait::reduction) ? Prim::sum : Prim::cumsum;
    return run_reduction(call);
  }
  if (!only_moves(node)) node.attributes.set("combine", std::string("add"));
  return run_movement(call);
}

TensorData move_shadows(const Step& step, const Ints& result_sizes) {
  const std::span<const Shadowed> data = step.operands.first(count_data_operands(step.node));
  if (std::ranges::none_of(data, &Shadowed::has_shadow)) return {};
  if (has_trait(step.node.prim, trait::opaque)) return move_held(step, result_sizes);
  Tensors shadows;
  for (const Shadowed& x : data) shadows.push_back(shadow_or_zeros(x));
  return run_additive(step, result_sizes, std::move(shadows));
}

}  // namespace tensmith::verification
