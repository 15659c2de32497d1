// The type rules of sources and of elementwise primitives.
#include <variant>

#include "ir/element.h"
#include "ir/pairs.h"
#include "ir/type_rules.h"
#include "ir/type_rules_cases.h"

namespace tensmith::type_rule {

Types given(const Node& node) { refuse(node, "come only with a region"); }

Types constant(const Node& node) {
  allow_attributes(node, {"dtype", "value"});
  DType dtype = node.attributes.dtype("dtype");
  if (is_complex(dtype)) refuse(node, "cannot be complex; join two with `complex`");
  Element value = node.attributes.element("value");
  if (is_float(dtype) ? !std::holds_alternative<double>(value)
                      : convert_element(value, dtype) != value) {
    refuse(node, "needs a value that ", to_string(dtype), " can hold");
  }
  return {{dtype, {}}};
}

Types stored(const Node& node) {
  if (node.prim == Prim::literal) {
    allow_attributes(node, {"data"});
  } else {
    allow_attributes(node, {"data", "name", "pairs", "bytes"});
    if (node.attributes.text("name").empty()) refuse(node, "needs a name");
  }
  const Type type = node.attributes.data("data").type();
  if (node.attributes.find("bytes") != nullptr) {
    if (!is_narrow(type.dtype)) refuse(node, "cannot give ", to_string(type), " as bytes");
    return {{DType::u8, type.shape}};
  }
  return {node.attributes.find("pairs") != nullptr ? as_pairs(type) : type};
}

Types sizes(const Node& node) {
  allow_attributes(node, {"dtype", "shape", "values"});
  Type type{node.attributes.dtype("dtype"), to_exprs(node.attributes.ints("shape"))};
  require_valid(type);
  if (is_inexact(type.dtype)) refuse(node, "holds integers or booleans, not ", to_string(type));
  const Exprs& values = node.attributes.exprs("values");
  if (type.element_count() != std::ssize(values)) {
    refuse(node, "has ", values.size(), " values for ", to_string(type));
  }
  Bounds range = range_of(type.dtype);
  for (const Expr& value : values) {
    if (value.bounds().high < range.low || value.bounds().low > range.high) {
      refuse(node, "has the value ", to_string(value), ", which ", to_string(type.dtype),
             " cannot hold");
    }
  }
  return {type};
}

Types iota(const Node& node) {
  allow_attributes(node, {"size"});
  return {{DType::i64, {node.attributes.expr("size")}}};
}

Types random_state(const Node& node) {
  allow_attributes(node, {});
  return {{DType::i64, {2}}};
}

Types convert(const Node& node) {
  allow_attributes(node, {"dtype"});
  const DType dtype = node.attributes.dtype("dtype");
  if (node.prim == Prim::convert && is_narrow(dtype)) {
    refuse(node, "cannot give ", to_string(dtype), "; only a bitcast can");
  }
  return {{dtype, node.operands[0].shape()}};
}

Types bitcast(const Node& node) {
  const Value x = node.operands[0];
  const Type type = convert(node)[0];
  for (const DType dtype : {x.dtype(), type.dtype}) {
    if (dtype == DType::boolean || is_complex(dtype) ||
        bit_width(x.dtype()) != bit_width(type.dtype)) {
      refuse(node, "cannot read ", describe(x), " as ", to_string(type.dtype));
    }
  }
  return {type};
}

Types same(const Node& node) {
  allow_attributes(node, {});
  Value a = node.operands.back();
  Value b = node.operands[node.prim == Prim::where ? 1 : 0];
  if (a.type() != b.type()) {
    refuse(node, "needs operands of one type, but got ", describe(b), " and ", describe(a));
  }
  return {a.type()};
}

Types numeric(const Node& node) {
  require_numbers(node, node.operands[0]);
  return same(node);
}

Types floating(const Node& node) {
  Value x = node.operands[0];
  if (!is_float(x.dtype())) refuse(node, "needs floating-point numbers, but got ", describe(x));
  return same(node);
}

Types integral(const Node& node) {
  Value x = node.operands[0];
  if (!is_integer(x.dtype())) refuse(node, "needs integers, but got ", describe(x));
  return same(node);
}

Types bitwise(const Node& node) {
  Value x = node.operands[0];
  if (is_float(x.dtype())) refuse(node, "needs integers or booleans, but got ", describe(x));
  return same(node);
}

Types comparison(const Node& node) { return {{DType::boolean, same(node)[0].shape}}; }

Types where(const Node& node) {
  Types types = same(node);
  require_types(node, "its condition", {node.operands[0]}, {{DType::boolean, types[0].shape}});
  return types;
}

Types part(const Node& node) {
  const Type type = same(node)[0];
  if (!is_complex(type.dtype)) refuse(node, "needs complex numbers, but got ", to_string(type));
  return {{real_type(type.dtype), type.shape}};
}

Types complex(const Node& node) {
  const Type type = same(node)[0];
  if (type.dtype != DType::f32 && type.dtype != DType::f64) {
    refuse(node, "needs parts of f32 or f64, but got ", to_string(type));
  }
  return {{complex_type(type.dtype), type.shape}};
}

}  // namespace tensmith::type_rule
