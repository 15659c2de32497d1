// The type rules of views and of the primitives that move data.
#include <algorithm>
#include <string>

#include "ir/error.h"
#include "ir/type_rules.h"
#include "ir/type_rules_cases.h"

namespace tensmith::type_rule {
namespace {

// The operands from `first` on must index each axis of operand 0. Gives their shape.
const Shape& index_shape(const Node& node, int64_t first) {
  const Values& operands = node.operands;
  if (operands.empty() || operands[0].rank() == 0) refuse(node, "needs a tensor with an axis");
  if (std::ssize(operands) != first + operands[0].rank()) {
    refuse(node, "needs an index for each axis of ", describe(operands[0]), ", but got ",
           std::max<int64_t>(std::ssize(operands) - first, 0));
  }
  require_types(node, "indices", Values(operands.begin() + first, operands.end()),
                Types(operands[0].rank(), {DType::i64, operands[1].shape()}));
  return operands[1].shape();
}

}  // namespace

Types reshape(const Node& node) {
  allow_attributes(node, {"shape"});
  Value x = node.operands[0];
  Type type{x.dtype(), node.attributes.exprs("shape")};
  require_valid(type);
  Expr before = x.type().element_count();
  Expr after = type.element_count();
  if (provably_different(before, after)) {
    fail("cannot reshape ", describe(x), " to ", to_string(type.shape), ": element counts ",
         to_string(before), " and ", to_string(after), " differ");
  }
  return {type};
}

Types transpose(const Node& node) {
  allow_attributes(node, {"axes"});
  Value x = node.operands[0];
  list_of(node, "axes", x.rank());
  Shape shape;
  for (int64_t axis : distinct_axes(node)) shape.push_back(x.size(axis));
  return {{x.dtype(), shape}};
}

Types broadcast(const Node& node) {
  allow_attributes(node, {"shape"});
  Value x = node.operands[0];
  const Shape& shape = list_of(node, "shape", x.rank());
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    if (x.size(axis) != 1 && x.size(axis) != shape[axis]) {
      fail("cannot broadcast ", describe(x), " to ", to_string(shape), ": size ",
           to_string(x.size(axis)), " is neither 1 nor ", to_string(shape[axis]));
    }
  }
  return {{x.dtype(), shape}};
}

Types slice(const Node& node) {
  allow_attributes(node, {"starts", "steps", "shape"});
  Value x = node.operands[0];
  const Shape& shape = list_of(node, "shape", x.rank());
  const Exprs& starts = list_of(node, "starts", x.rank());
  list_of(node, "steps", x.rank());
  Ints steps = node.attributes.ints("steps");
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    if (steps[axis] == 0) refuse(node, "cannot take steps of 0");
    if (shape[axis].bounds().low < 1) continue;
    for (const Expr& end : {starts[axis], starts[axis] + (shape[axis] - 1) * steps[axis]}) {
      if (end.bounds().high < 0 || provably_less_equal(x.size(axis), end)) {
        fail("cannot slice ", describe(x), ": position ", to_string(end), " lies outside axis ",
             axis, ", of size ", to_string(x.size(axis)));
      }
    }
  }
  return {{x.dtype(), shape}};
}

Types window(const Node& node) {
  allow_attributes(node, {"axes", "shape", "strides", "dilations"});
  Ints axes = distinct_axes(node);
  const Shape& extents = list_at_least(node, "shape", std::ssize(axes), 1);
  Ints strides = positive_ints(node, "strides", std::ssize(axes));
  Ints dilations = positive_ints(node, "dilations", std::ssize(axes));
  Type type = node.operands[0].type();
  for (size_t i = 0; i < axes.size(); ++i) {
    type.shape[axes[i]] = window_count(type.shape[axes[i]], extents[i], strides[i], dilations[i]);
    type.shape.push_back(extents[i]);
  }
  return {type};
}

Types pad(const Node& node) {
  allow_attributes(node, {"low", "high"});
  Type type = node.operands[0].type();
  require_types(node, "its fill", {node.operands[1]}, {{type.dtype, {}}});
  const Exprs& low = list_at_least(node, "low", type.rank(), 0);
  const Exprs& high = list_at_least(node, "high", type.rank(), 0);
  for (int64_t axis = 0; axis < type.rank(); ++axis) {
    type.shape[axis] = low[axis] + type.shape[axis] + high[axis];
  }
  return {type};
}

Types cat(const Node& node) {
  allow_attributes(node, {"axis"});
  if (node.operands.empty()) refuse(node, "needs at least one tensor");
  int64_t axis = valid_axis(node, node.attributes.integer("axis"));
  Value first = node.operands[0];
  Type type = first.type();
  Expr total = 0;
  for (Value part : node.operands) {
    require_same_dtype(node, first, part);
    if (part.rank() == type.rank()) type.shape[axis] = part.size(axis);
    if (part.type() != type) {
      fail("cannot join ", describe(first), " and ", describe(part), " along axis ", axis,
           ": the other sizes differ");
    }
    total = total + part.size(axis);
  }
  type.shape[axis] = total;
  return {type};
}

Types gather(const Node& node) {
  allow_attributes(node, {});
  const Shape& shape = index_shape(node, 1);
  return {{node.operands[0].dtype(), shape}};
}

Types scatter(const Node& node) {
  allow_attributes(node, {"combine", "offset", "strides"});
  if (node.attributes.find("offset") != nullptr)
    list_of(node, "strides", node.operands.at(1).rank());
  index_shape(node, 2);
  require_same_dtype(node, node.operands[0], node.operands[1]);
  const std::string& combine = node.attributes.text("combine");
  if (combine == "add" || combine == "mul") {
    require_numbers(node, node.operands[0]);
  } else if (combine != "replace" && combine != "maximum" && combine != "minimum") {
    refuse(node, "combines by 'replace', 'add', 'mul', 'maximum' or 'minimum', not by '", combine,
           "'");
  }
  return {node.operands[0].type()};
}

Types unpack(const Node& node) {
  allow_attributes(node, {"bits"});
  const Value words = node.operands[0];
  const Value scales = node.operands[1];
  const int64_t bits = node.attributes.integer("bits");
  if (bits != 4 && bits != 8) refuse(node, "needs codes of 4 or 8 bits");
  if (words.dtype() != DType::i32 || words.rank() != 2 || !words.type().is_static()) {
    refuse(node, "needs a matrix of i32 with fixed sizes, but got ", describe(words));
  }
  if (scales.rank() != 2 || scales.shape() != node.operands[2].shape() ||
      !scales.type().is_static() || scales.size(1) != words.size(1) || scales.size(0) == 0 ||
      words.size(0) == 0 || mod(words.size(0), scales.size(0)) != 0) {
    refuse(node, "cannot spread ", describe(scales), " and ", describe(node.operands[2]), " over ",
           describe(words));
  }
  return {{DType::f32, {words.size(0) * (32 / bits), words.size(1)}}};
}

}  // namespace tensmith::type_rule
