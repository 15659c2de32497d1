// What all nodes must satisfy. The rule of each primitive is in the type_rules_*.cpp of its family.
#include "ir/type_rules.h"

#include <algorithm>
#include <array>
#include <string>

#include "ir/error.h"
#include "ir/limits.h"
#include "ir/type_rules_cases.h"

namespace tensmith {
namespace {

using type_rule::describe;
using type_rule::refuse;

// A symbol that a region binds has no value outside it.
void require_no_escape(const Node& node, const Region& region) {
  for (const Node* inner : region.nodes) {
    if (inner->prim != Prim::bind) continue;
    for (Value result : region.results) {
      for (const Expr& size : result.shape()) {
        if (depends_on(size, inner->attributes.expr("symbol"))) {
          refuse(node, "cannot give ", describe(result), ", whose size depends on data inside it");
        }
      }
    }
  }
}

size_t region_count(Prim prim) {
  if (prim == Prim::cond || prim == Prim::while_loop) return 2;
  return has_trait(prim, trait::control) ? 1 : 0;
}

bool takes_complex(const Node& node) {
  if (node.prim != Prim::scatter) return has_trait(node.prim, trait::on_complex);
  const std::string& combine = node.attributes.text("combine");
  return combine == "replace" || combine == "add";
}

bool takes_narrow(const Node& node) {
  if (node.prim != Prim::scatter) return has_trait(node.prim, trait::on_narrow);
  return node.attributes.text("combine") == "replace";
}

constexpr std::array kRules = {
#define PRIMITIVE(name, arity, traits, rule) &type_rule::rule,
#include "ir/primitives.def"
#undef PRIMITIVE
};

}  // namespace

void require_valid(const Type& type) {
  if (type.rank() > limits::kRank) {
    fail("a tensor has ", type.rank(), " axes; the limit is ", limits::kRank);
  }
  // Zero sizes are left out, so that strides cannot overflow either.
  int64_t bits = bit_width(type.dtype);
  for (const Expr& size : type.shape) {
    if (size.bounds().high < 0) fail(to_string(type), " has a negative size");
    if (__builtin_mul_overflow(bits, std::max<int64_t>(size.bounds().low, 1), &bits)) {
      fail(to_string(type), " is too large");
    }
  }
}

std::vector<Type> infer_types(const Node& node) {
  int operands = arity(node.prim);
  if (operands >= 0 && operands != std::ssize(node.operands)) {
    refuse(node, "takes ", operands, " operands, but got ", node.operands.size());
  }
  if (node.regions.size() != region_count(node.prim)) {
    refuse(node, "takes ", region_count(node.prim), " regions, but got ", node.regions.size());
  }
  for (const Region& region : node.regions) require_no_escape(node, region);
  for (Value operand : node.operands) {
    if (is_complex(operand.dtype()) && !takes_complex(node)) {
      refuse(node, node.prim == Prim::scatter ? "can only replace or add" : "is not defined for",
             " complex numbers, but got ", describe(operand));
    }
    if (is_narrow(operand.dtype()) && !takes_narrow(node)) {
      refuse(node, "is not defined for ", describe(operand), "; cast it to a wider type");
    }
  }
  std::vector<Type> types = kRules[static_cast<size_t>(node.prim)](node);
  for (const Type& type : types) require_valid(type);
  return types;
}

}  // namespace tensmith
