#include "passes/autodiff/recomputation.h"

#include <algorithm>

#include "ir/known_values.h"
#include "passes/autodiff/rules.h"

namespace tensmith::autodiff {
namespace {

bool is_elementwise(const Node& node) {
  if (node.prim != Prim::composite) return has_trait(node.prim, trait::elementwise);
  return kind_of(node) == CompositeKind::ruled &&
         std::ranges::all_of(node.regions[0].nodes, [](const Node* inner) {
           return is_elementwise(*inner) || (!inner->types.empty() && splat_value(inner->result()));
         });
}

bool is_costly(const Node& node) {
  if (node.regions.empty()) return has_trait(node.prim, trait::costly) && node.prim != Prim::div;
  return std::ranges::any_of(node.regions[0].nodes,
                             [](const Node* inner) { return is_costly(*inner); });
}

// How many values of the forward pass the node's derivative reads.
int values_needed(const Node& node, const Dependence& active) {
  Wanted varied;
  for (Value operand : node.operands) varied.push_back(active.contains(operand));
  if (node.prim == Prim::mul) return varied[0] && varied[1] ? 2 : 0;
  return ops::is_detach(node) || is_linear_in(node.prim, varied) ? 0 : 1;
}

}  // namespace

Formulas::Formulas(const Region& region, const Dependence& active) {
  for (const Node* node : region.nodes) {
    const std::optional<Value> source = only_source(*node);
    if (!source || !active.contains(*source)) continue;
    sources_[node] = *source;
    Formula& formula = formulas_[*source];
    formula.region.nodes.push_back(node);
    formula.region.results =
        joined(std::move(formula.region.results), joined(node->results(), node->operands));
    formula.calls_libm |= node->prim == Prim::pow || node->prim == Prim::fmod;
    formula.is_costly |= is_costly(*node);
  }

  absl::flat_hash_set<Value> pulled(region.results.begin(), region.results.end());
  for (size_t i = region.nodes.size(); i-- > 0;) {
    const Node& node = *region.nodes[i];
    const auto is_pulled = [&](Value result) { return pulled.contains(result); };
    if (std::ranges::none_of(active.among(node.results()), is_pulled)) continue;
    const Values used =
        joined(part(node.operands, ops::is_detach(node) ? 1 : 0), captured_values(node));
    pulled.insert(used.begin(), used.end());
    if (const auto found = sources_.find(&node); found != sources_.end()) {
      formulas_[found->second].values_needed += values_needed(node, active);
    }
  }
}

std::optional<Value> Formulas::source_of(const Node& node) const {
  const auto found = sources_.find(&node);
  if (found == sources_.end()) return std::nullopt;
  const Formula& formula = formulas_.at(found->second);
  if (formula.calls_libm || formula.values_needed < 2) return std::nullopt;
  return found->second;
}

bool Formulas::ends_costly_formula(const Node& node) const {
  const std::optional<Value> source = source_of(node);
  return source && formulas_.at(*source).is_costly && formula_of(*source).nodes.back() == &node;
}

std::optional<Value> Formulas::only_source(const Node& node) const {
  if (!is_elementwise(node)) return std::nullopt;
  std::optional<Value> source;
  for (Value operand : node.operands) {
    if (splat_value(operand)) continue;
    const auto found = sources_.find(operand.node);
    const Value own = found == sources_.end() ? operand : found->second;
    if (source && *source != own) return std::nullopt;
    source = own;
  }
  return source;
}

}  // namespace tensmith::autodiff
