#include "ir/replay.h"

#include <utility>

#include "ir/graph_queries.h"

namespace tensmith {

OriginScope::OriginScope(Graph& graph, const Node& node) : graph_(graph), outer_(graph.origin()) {
  if (node.origin != nullptr) graph.set_origin(node.origin);
}

Replay Replay::nested() const {
  Replay inner(graph_);
  inner.outer_ = this;
  return inner;
}

void Replay::define(const Values& originals, const Values& copies) {
  for (size_t i = 0; i < originals.size(); ++i) copies_[originals[i]] = copies.at(i);
}

Value Replay::operator()(Value original) const {
  for (const Replay* scope = this; scope != nullptr; scope = scope->outer_) {
    const auto found = scope->copies_.find(original);
    if (found != scope->copies_.end()) return found->second;
  }
  return original;
}

Values Replay::operator()(Values originals) const {
  for (Value& value : originals) value = (*this)(value);
  return originals;
}

Exprs Replay::renamed(Exprs exprs) const {
  for (const Replay* scope = this; scope != nullptr; scope = scope->outer_) {
    if (scope->renaming_.empty()) continue;
    for (Expr& expr : exprs) expr = substitute(expr, scope->renaming_);
  }
  return exprs;
}

Attributes Replay::renamed(Attributes attributes) const {
  for (size_t i = 0; i < attributes.entries().size(); ++i) {
    const auto& [name, attribute] = attributes.entries()[i];
    if (const auto* one = std::get_if<Expr>(&attribute)) {
      attributes.set(name, renamed(Exprs{*one})[0]);
    } else if (const auto* list = std::get_if<Exprs>(&attribute)) {
      attributes.set(name, renamed(*list));
    }
  }
  return attributes;
}

Values Replay::copy(const Node& node) {
  const OriginScope origin(graph_, node);
  std::vector<Region> regions;
  for (const Region& region : node.regions) {
    std::vector<Type> types = types_of(region.arguments);
    for (Type& type : types) type.shape = renamed(std::move(type.shape));
    regions.push_back(graph_.build_region(
        types, [&](const Values& arguments) { return call(region, arguments); },
        scope_of_copy(node)));
  }
  if (node.prim == Prim::bind) {
    const Expr& symbol = node.attributes.expr("symbol");
    renaming_[symbol] = graph_.fresh_symbol(symbol.bounds());
  }
  Values results =
      graph_.emit(node.prim, (*this)(node.operands), renamed(node.attributes), std::move(regions));
  define(node.results(), results);
  return results;
}

Values Replay::call(const Region& region, const Values& arguments, const Values& replaced,
                    const Values& replacements) const {
  Replay inner = nested();
  inner.define(region.arguments, arguments);
  inner.define(replaced, replacements);
  for (const Node* node : region.nodes) inner.copy(*node);
  return inner(region.results);
}

}  // namespace tensmith
