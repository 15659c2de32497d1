// The type rules that the primitive table names, for the type_rules*.cpp files alone, and what
// those require of a node's operands and attributes.
#pragma once

#include <algorithm>
#include <string>

#include "ir/error.h"
#include "ir/graph.h"

namespace tensmith::type_rule {

using Types = std::vector<Type>;

// A rule is given a node with the right number of operands and regions.
#define PRIMITIVE(name, arity, traits, rule) Types rule(const Node& node);
#include "ir/primitives.def"
#undef PRIMITIVE

// How many windows fit whole along an axis of that size.
inline Expr window_count(const Expr& size, const Expr& window, int64_t stride, int64_t dilation) {
  return max(floor_div(size - (window - 1) * dilation - 1, stride) + 1, 0);
}

inline std::string describe(const Types& types) {
  std::string text;
  for (const Type& type : types) text += concat(text.empty() ? "" : ", ", to_string(type));
  return concat("(", text, ")");
}

inline std::string describe(Value value) { return to_string(value.type()); }

// Fails with the primitive's name in front.
template <class... Parts>
[[noreturn]] void refuse(const Node& node, const Parts&... parts) {
  fail(name_of(node.prim), " ", parts...);
}

inline void allow_attributes(const Node& node, std::initializer_list<std::string_view> names) {
  for (const auto& [name, value] : node.attributes.entries()) {
    if (std::ranges::count(names, name) == 0) refuse(node, "has no attribute '", name, "'");
  }
}

inline const Exprs& list_of(const Node& node, std::string_view name, int64_t count) {
  const Exprs& list = node.attributes.exprs(name);
  if (std::ssize(list) != count) {
    refuse(node, "of ", describe(node.operands[0]), " needs ", count, " values in '", name,
           "', but got ", to_string(list));
  }
  return list;
}

inline const Exprs& list_at_least(const Node& node, std::string_view name, int64_t count,
                                  int64_t least) {
  const Exprs& list = list_of(node, name, count);
  for (const Expr& item : list) {
    if (item.bounds().high < least) {
      refuse(node, "needs values of ", least, " or more in '", name, "', but got ",
             to_string(list));
    }
  }
  return list;
}

inline Ints positive_ints(const Node& node, std::string_view name, int64_t count) {
  list_at_least(node, name, count, 1);
  return node.attributes.ints(name);
}

inline int64_t valid_axis(const Node& node, int64_t axis) {
  if (axis < 0 || axis >= node.operands[0].rank()) {
    refuse(node, "names axis ", axis, ", which ", describe(node.operands[0]), " does not have");
  }
  return axis;
}

inline Ints distinct_axes(const Node& node) {
  Ints axes = node.attributes.ints("axes");
  std::vector<bool> seen(node.operands[0].rank());
  for (int64_t axis : axes) {
    if (seen[valid_axis(node, axis)]) refuse(node, "names axis ", axis, " twice");
    seen[axis] = true;
  }
  return axes;
}

inline void require_numbers(const Node& node, Value x) {
  if (x.dtype() == DType::boolean) refuse(node, "needs numbers, but got ", describe(x));
}

inline void require_same_dtype(const Node& node, Value a, Value b) {
  if (a.dtype() != b.dtype()) {
    refuse(node, "needs one element type, but got ", describe(a), " and ", describe(b));
  }
}

inline void require_types(const Node& node, std::string_view what, const Values& values,
                          const Types& expected) {
  if (types_of(values) != expected) {
    refuse(node, "needs ", describe(expected), " as ", what, ", but got ",
           describe(types_of(values)));
  }
}

}  // namespace tensmith::type_rule
