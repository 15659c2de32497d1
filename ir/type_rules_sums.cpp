// The type rules of reductions, running folds and products.
#include <algorithm>

#include "ir/error.h"
#include "ir/type_rules_cases.h"

namespace tensmith::type_rule {
namespace {

DType accumulator_of(const Node& node) {
  Value x = node.operands[0];
  const DType other = node.operands[1].dtype();
  // Weight packing widens the first operand alone.
  if (x.dtype() != compute_type(other) && !(is_integer(x.dtype()) && is_integer(other))) {
    require_same_dtype(node, x, node.operands[1]);
  }
  require_numbers(node, x);
  DType accumulator = node.attributes.dtype("accumulator");
  if (is_float(accumulator) != is_float(x.dtype()) ||
      is_complex(accumulator) != is_complex(x.dtype()) || accumulator == DType::boolean ||
      bit_width(accumulator) < std::max(bit_width(x.dtype()), bit_width(other))) {
    refuse(node, "cannot accumulate ", to_string(x.dtype()), " in ", to_string(accumulator));
  }
  if (node.attributes.integer("panel") < 0) refuse(node, "needs a panel of 0 or more columns");
  return accumulator;
}

}  // namespace

Types reduction(const Node& node) {
  allow_attributes(node, {"axes"});
  if (node.prim == Prim::sum || node.prim == Prim::prod) require_numbers(node, node.operands[0]);
  Ints axes = distinct_axes(node);
  if (!std::ranges::is_sorted(axes)) {
    refuse(node, "needs ascending axes, but got ", to_string(to_exprs(axes)));
  }
  Type type = node.operands[0].type();
  for (int64_t axis : axes) type.shape[axis] = 1;
  return {type};
}

Types cumulative(const Node& node) {
  allow_attributes(node, {"axis"});
  if (node.prim != Prim::cummax) require_numbers(node, node.operands[0]);
  valid_axis(node, node.attributes.integer("axis"));
  return {node.operands[0].type()};
}

Types matmul(const Node& node) {
  allow_attributes(node, {"accumulator", "panel"});
  Value a = node.operands[0];
  Value b = node.operands[1];
  auto cannot = [&](const auto&... reason) {
    fail("cannot multiply ", describe(a), " by ", describe(b), ": ", reason...);
  };
  if (a.rank() < 2 || a.rank() != b.rank()) cannot("both need the same rank, of 2 or more");
  if (a.size(-1) != b.size(-2)) {
    cannot("inner sizes ", to_string(a.size(-1)), " and ", to_string(b.size(-2)), " differ");
  }
  if (!std::equal(a.shape().begin(), a.shape().end() - 2, b.shape().begin())) {
    cannot("the batch sizes differ");
  }
  Type type{accumulator_of(node), a.shape()};
  type.shape.back() = b.size(-1);
  return {type};
}

Types convolution(const Node& node) {
  allow_attributes(node, {"strides", "dilations", "low", "high", "accumulator", "panel"});
  Value x = node.operands[0];
  Value weight = node.operands[1];
  auto cannot = [&](const auto&... reason) {
    fail("cannot convolve ", describe(x), " (channels last) with ", describe(weight),
         " (groups, taps, input and output channels): ", reason...);
  };
  if (x.rank() < 3 || weight.rank() != x.rank() + 1) cannot("the ranks do not fit");
  Expr channels = weight.size(0) * weight.size(-2);
  if (x.size(-1) != channels) {
    cannot("the input has ", to_string(x.size(-1)), " channels, and the weight expects ",
           to_string(channels));
  }
  int64_t spatial = x.rank() - 2;
  Ints strides = positive_ints(node, "strides", spatial);
  Ints dilations = positive_ints(node, "dilations", spatial);
  const Exprs& low = list_at_least(node, "low", spatial, 0);
  const Exprs& high = list_at_least(node, "high", spatial, 0);
  Shape shape = {x.size(0)};
  for (int64_t i = 0; i < spatial; ++i) {
    if (weight.size(i + 1) == 0) cannot("the kernel is empty");
    Expr padded = low[i] + x.size(i + 1) + high[i];
    shape.push_back(window_count(padded, weight.size(i + 1), strides[i], dilations[i]));
    if (shape.back() == 0) cannot("the kernel is larger than the padded size ", to_string(padded));
  }
  shape.push_back(weight.size(0) * weight.size(-1));
  return {{accumulator_of(node), shape}};
}

}  // namespace tensmith::type_rule
