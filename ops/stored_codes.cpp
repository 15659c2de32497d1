#include "ops/stored_codes.h"

#include <algorithm>
#include <ranges>

#include "ir/builder.h"
#include "ir/known_values.h"
#include "ops/narrow.h"

namespace tensmith::ops {
namespace {

bool holds_integers(DType dtype) {
  return is_narrow(dtype) ? !is_narrow_float(dtype) : is_integer(dtype);
}

}  // namespace

const Node& node_behind_views(Value x) {
  while (has_trait(x.node->prim, trait::view)) x = x.node->operands[0];
  return *x.node;
}

bool is_stored_tensor(Value x) {
  const Prim prim = node_behind_views(x).prim;
  return prim == Prim::parameter || prim == Prim::literal;
}

bool are_equal_integers(const TensorData& zero_points) {
  const auto positions = std::views::iota(int64_t{0}, zero_points.element_count());
  return holds_integers(zero_points.dtype) && !positions.empty() &&
         std::ranges::all_of(positions,
                             [&](int64_t i) { return zero_points.at(i) == zero_points.at(0); });
}

Value plain_zero_points(Value zero_points) {
  const Value wide = widen_narrow(zero_points);
  std::optional<Element> known = splat_value(zero_points);
  if (const Node& node = node_behind_views(zero_points); node.prim == Prim::literal) {
    const TensorData& data = node.attributes.data("data");
    if (are_equal_integers(data)) known = data.at(0);
  }
  if (!known || !holds_integers(zero_points.dtype())) return wide;
  int64_t value = std::get<int64_t>(*known);
  if (is_narrow(zero_points.dtype())) {
    // Such an element is its bits.
    const auto [low, high] = integer_range(zero_points.dtype());
    value = ((value - low) & (high - low)) + low;
  }
  return prims::full(wide.graph(), wide.type(), value);
}

}  // namespace tensmith::ops
