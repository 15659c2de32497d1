// A change in the last place is allowed in arithmetic, but floor(49 * (1 / 49.f)) is 0, not 1.
#include <ranges>

#include "passes/simplify/rules.h"

namespace tensmith::rules {
namespace {

bool is_step_function(const Node& node) {
  switch (node.prim) {
    case Prim::floor:
    case Prim::ceil:
    case Prim::round:
    case Prim::trunc:
    case Prim::fmod:
    case Prim::bitcast:
    case Prim::lt:
    case Prim::le:
      return true;
    case Prim::eq:
    case Prim::ne:
      return node.operands[0] != node.operands[1];  // else it is a test for NaN
    case Prim::convert:
      return !is_float(node.types[0].dtype);
    default:
      return false;
  }
}

// What crosses the boundary of a region counts as exact, rather than being followed.
void visit(const Region& region, absl::flat_hash_set<Value>& exact) {
  for (const Node* pointer : std::views::reverse(region.nodes)) {
    const Node& node = *pointer;
    for (const Region& inner : node.regions) {
      exact.insert(inner.results.begin(), inner.results.end());
      visit(inner, exact);
    }
    const bool passes_on =
        !has_trait(node.prim, trait::contraction) && exact.contains(node.result());
    if (!passes_on && !is_step_function(node) && node.regions.empty()) continue;
    for (const Value operand : node.operands) {
      if (is_float(operand.dtype())) exact.insert(operand);
    }
  }
}

}  // namespace

absl::flat_hash_set<Value> find_exact_values(const Graph& graph) {
  absl::flat_hash_set<Value> exact;
  visit(graph.body(), exact);
  return exact;
}

}  // namespace tensmith::rules
