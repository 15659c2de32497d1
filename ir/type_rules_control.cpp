// The type rules of the primitives that become host steps: routines, run-time sizes and regions.
#include <algorithm>
#include <cctype>
#include <string>

#include "ir/error.h"
#include "ir/routine.h"
#include "ir/type_rules_cases.h"

namespace tensmith::type_rule {

Types routine(const Node& node) {
  const RoutineCall call = RoutineCall::of(node.attributes);
  const auto is_plain = [](unsigned char c) { return std::isalnum(c) != 0 || c == '_'; };
  if (!std::ranges::all_of(call.name, is_plain)) refuse(node, "cannot be named '", call.name, "'");
  Types types;
  while (node.attributes.find(concat("dtype", types.size())) != nullptr) {
    types.push_back({node.attributes.dtype(concat("dtype", types.size())),
                     node.attributes.exprs(concat("shape", types.size()))});
  }
  if (types.empty()) refuse(node, "needs a result");
  return types;
}

Types hold(const Node& node) {
  allow_attributes(node, {"kept"});
  const Type handle = {DType::f32, {}};
  const size_t operands = node.attributes.expr("kept") == 0 ? node.operands.size() : 2;
  if (operands < 1 || operands > 2 || operands != node.operands.size()) {
    refuse(node, "takes a tensor, and the handle of any elements that it keeps");
  }
  if (operands == 2) require_types(node, "its handle", {node.operands[1]}, {handle});
  return {handle};
}

Types fetch(const Node& node) {
  allow_attributes(node, {"dtype", "shape"});
  require_types(node, "its handle", node.operands, {{DType::f32, {}}});
  const DType dtype = node.attributes.dtype("dtype");
  if (is_complex(dtype)) refuse(node, "is not defined for complex numbers");
  return {{dtype, node.attributes.exprs("shape")}};
}

Types nothing(const Node& node) {
  if (node.prim == Prim::check) {
    allow_attributes(node, {"condition", "message"});
    node.attributes.expr("condition");
    node.attributes.text("message");
    return {};
  }
  allow_attributes(node, {"symbol"});
  require_types(node, "its operand", node.operands, {{DType::i64, {}}});
  const Expr& symbol = node.attributes.expr("symbol");
  if (symbol.kind() != Expr::Kind::symbol || symbol.extent()) {
    refuse(node, "needs a symbol, but got ", to_string(symbol));
  }
  return {};
}

Types cond(const Node& node) {
  allow_attributes(node, {});
  require_types(node, "its condition", node.operands, {{DType::boolean, {}}});
  for (const Region& branch : node.regions) {
    require_types(node, "a branch's arguments", branch.arguments, {});
  }
  Types types = types_of(node.regions[0].results);
  Types others = types_of(node.regions[1].results);
  if (types != others) {
    fail("the branches of a condition must give the same types, but give ", describe(types),
         " and ", describe(others));
  }
  return types;
}

Types while_loop(const Node& node) {
  allow_attributes(node, {});
  Types carried = types_of(node.operands);
  require_types(node, "its condition's arguments", node.regions[0].arguments, carried);
  require_types(node, "its condition", node.regions[0].results, {{DType::boolean, {}}});
  require_types(node, "its body's arguments", node.regions[1].arguments, carried);
  require_types(node, "its body's results", node.regions[1].results, carried);
  return carried;
}

Types scan(const Node& node) {
  allow_attributes(node, {"carried", "length"});
  const Region& body = node.regions[0];
  const Expr& length = node.attributes.expr("length");
  if (length.bounds().high < 0) refuse(node, "cannot run ", to_string(length), " times");
  int64_t carried = node.attributes.integer("carried");
  if (carried < 0 || carried > std::min(std::ssize(node.operands), std::ssize(body.results))) {
    refuse(node, "cannot carry ", carried, " values with ", node.operands.size(), " operands and ",
           body.results.size(), " results");
  }
  Types arguments = types_of(node.operands);
  for (int64_t i = carried; i < std::ssize(arguments); ++i) {
    Shape& shape = arguments[i].shape;
    if (shape.empty() || shape[0] != length) {
      refuse(node, "of length ", to_string(length), " cannot run along ", to_string(arguments[i]));
    }
    shape.erase(shape.begin());
  }
  require_types(node, "its body's arguments", body.arguments, arguments);
  Types types = types_of(body.results);
  std::copy_n(arguments.begin(), carried, types.begin());
  require_types(node, "its body's results", body.results, types);
  for (int64_t i = carried; i < std::ssize(types); ++i) {
    types[i].shape.insert(types[i].shape.begin(), length);
  }
  return types;
}

Types composite(const Node& node) {
  const std::string& name = node.attributes.text("name");
  require_types(node, "its arguments", node.regions[0].arguments, types_of(node.operands));
  if (!captured_values(node).empty()) {
    refuse(node, "'", name, "' uses a value that is not among its operands");
  }
  return types_of(node.regions[0].results);
}

}  // namespace tensmith::type_rule
