#include "passes/analysis/uses.h"

#include <algorithm>
#include <ranges>

namespace tensmith {

Uses::Uses(const Graph& graph) { visit(graph.body()); }

bool Uses::is_single(Value value) const {
  const auto found = only_user_.find(value);
  return found != only_user_.end() && found->second != nullptr;
}

void Uses::visit(const Region& region) {
  for (const Value result : region.results) record(result, nullptr);
  for (const Node* pointer : std::views::reverse(region.nodes)) {
    const Node& node = *pointer;
    const bool used = std::ranges::any_of(node.results(),
                                          [&](Value value) { return only_user_.contains(value); });
    if (!used && node.regions.empty() && !has_trait(node.prim, trait::effect)) continue;
    for (const Value operand : node.operands) record(operand, &node);
    if (node.regions.empty()) continue;
    for (const Value captured : captured_values(node)) record(captured, nullptr);
    for (const Region& inner : node.regions) visit(inner);
  }
}

void Uses::record(Value value, const Node* user) {
  const auto [entry, first] = only_user_.emplace(value, user);
  if (!first && entry->second != user) entry->second = nullptr;
}

}  // namespace tensmith
