#include "passes/autodiff/dependence.h"

#include <algorithm>

#include "ir/error.h"
#include "ir/graph_queries.h"

namespace tensmith::autodiff {
namespace {

bool has_effect(const Node& node) { return has_trait(node.prim, trait::effect); }

}  // namespace

Region trace(Function function, const Values& inputs) {
  if (inputs.empty()) fail("a function to differentiate or to map needs at least one tensor");
  Region region = inputs[0].graph().build_region(types_of(inputs), function);
  absl::flat_hash_set<const Node*> live;
  for (Value result : region.results) live.insert(result.node);
  for (size_t i = region.nodes.size(); i-- > 0;) {
    const Node& node = *region.nodes[i];
    if (is_or_holds(node, has_effect)) live.insert(&node);
    if (!live.contains(&node)) continue;
    for (Value used : joined(captured_values(node), node.operands)) live.insert(used.node);
  }
  std::erase_if(region.nodes, [&](const Node* node) { return !live.contains(node); });
  return region;
}

Dependence::Dependence(const Region& region, const Values& sources, Kind kind) : kind_(kind) {
  for (Value source : sources) mark(source);
  visit(region);
}

bool Dependence::contains_any(const Values& values) const {
  return std::ranges::any_of(values, [&](Value value) { return contains(value); });
}

Values Dependence::among(Values values) const {
  std::erase_if(values, [&](Value value) { return !contains(value); });
  return values;
}

bool Dependence::mark(Value value) {
  return (kind_ == Kind::any || is_inexact(value.dtype())) && dependent_.insert(value).second;
}

bool Dependence::mark(const Values& values, const Values& causes, size_t count) {
  bool news = false;
  for (size_t i = 0; i < count; ++i) news |= contains(causes[i]) && mark(values[i]);
  return news;
}

void Dependence::visit(const Region& region) {
  for (const Node* node : region.nodes) visit(*node);
}

void Dependence::visit(const Node& node) {
  if (node.prim == Prim::scan || node.prim == Prim::while_loop) return visit_loop(node);
  bool depends = contains_any(node.operands);
  if (node.prim == Prim::cond) {
    for (const Region& branch : node.regions) {
      visit(branch);
      mark(node.results(), branch.results, branch.results.size());
    }
  } else if (node.prim == Prim::composite && depends) {
    mark(node.regions[0].arguments, node.operands, node.operands.size());
    visit(node.regions[0]);
    if (kind_ == Kind::derivative && ops::is_detach(node)) {
      depends = contains_any(part(node.operands, 1));
    }
  }
  if (!depends) return;
  for (Value result : node.results()) mark(result);
}

// A carried value that depends on a source after some trip does so as an argument of every trip.
void Dependence::visit_loop(const Node& node) {
  const Region& body = node.regions.back();
  const size_t carried =
      node.prim == Prim::scan ? node.attributes.integer("carried") : node.operands.size();
  mark(body.arguments, node.operands, node.operands.size());
  do {
    visit(body);
  } while (mark(body.arguments, body.results, carried));
  mark(node.results(), body.arguments, carried);
  mark(node.results(), body.results, body.results.size());
  if (node.prim == Prim::scan) return;

  const Region& test = node.regions[0];
  mark(test.arguments, body.arguments, carried);
  visit(test);
  if (!contains_any(test.results)) return;
  for (Value result : node.results()) mark(result);
}

}  // namespace tensmith::autodiff
