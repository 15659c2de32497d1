#include "compiler/verification/case_builder.h"

#include <absl/container/flat_hash_set.h>

#include "ir/error.h"
#include "ir/graph_queries.h"
#include "ir/rewrite.h"
#include "ir/verifier.h"

namespace tensmith::verification {
namespace {

// Those that the graph uses and does not bind, nor has as an input's own size.
Exprs untold_symbols(const Graph& graph) {
  absl::flat_hash_set<Expr> seen;
  for (const Value input : graph.body().arguments) {
    seen.insert(input.shape().begin(), input.shape().end());
  }
  Exprs untold;
  const auto note = [&](std::span<const Expr> exprs) {
    for (const Expr& expr : exprs) {
      for (const Expr& symbol : symbols_of(expr)) {
        if (seen.insert(symbol).second) untold.push_back(symbol);
      }
    }
  };
  for_each_node(graph.body(), [&](const Node& node) {
    if (node.prim == Prim::bind) seen.insert(node.attributes.expr("symbol"));
  });
  for (const Value input : graph.body().arguments) note(input.shape());
  for_each_node(graph.body(), [&](const Node& node) {
    for (const auto& [name, attribute] : node.attributes.entries()) note(exprs_in(attribute));
  });
  return untold;
}

}  // namespace

CaseBuilder::CaseBuilder(const Case& source, Alterations alterations)
    : source_(source), alterations_(std::move(alterations)) {
  graph_.reserve_symbols_of(*source.graph);
}

Values CaseBuilder::operator()(Values old) const {
  for (Value& value : old) value = (*this)(value);
  return old;
}

void CaseBuilder::define(const Values& old, const Values& copies) {
  for (size_t i = 0; i < old.size(); ++i) copies_[old[i]] = copies[i];
}

Shape CaseBuilder::altered(Shape shape, bool is_of_tensor) const {
  if (!alterations_.symbols.empty()) {
    for (Expr& size : shape) size = substitute(size, alterations_.symbols);
  }
  return is_of_tensor && alterations_.shape ? alterations_.shape(shape) : shape;
}

Attributes CaseBuilder::altered_attributes(const Node& node) const {
  Attributes attributes = node.attributes;
  for (const auto& [name, attribute] : node.attributes.entries()) {
    if (const auto* one = std::get_if<Expr>(&attribute)) {
      attributes.set(name, altered({*one}, name == "size" || name == "length")[0]);
    } else if (const auto* list = std::get_if<Exprs>(&attribute)) {
      attributes.set(name, altered(*list, name == "shape"));
    } else if (is_stored(node) && name == "data" && alterations_.contents) {
      attributes.set(name, alterations_.contents(node.result(), std::get<TensorData>(attribute)));
    }
  }
  return attributes;
}

void CaseBuilder::add_input(const std::string& name, Value old, const TensorData& contents) {
  copies_[old] = graph_.add_input({name}, {old.dtype(), altered(old.shape(), true)});
  inputs_.push_back(alterations_.contents ? alterations_.contents(old, contents) : contents);
}

void CaseBuilder::copy_input(Value old) {
  add_input(source_.graph->signature().inputs[old.index].name, old, source_.inputs[old.index]);
}

void CaseBuilder::copy_inputs() {
  for (const Value input : source_.graph->body().arguments) copy_input(input);
}

void CaseBuilder::copy(const Node& node) {
  Attributes attributes = altered_attributes(node);
  if (node.prim == Prim::bind && attributes.expr("symbol").is_constant()) return;
  std::vector<Region> regions;
  for (const Region& region : node.regions) {
    std::vector<Type> types = types_of(region.arguments);
    for (Type& type : types) type.shape = altered(type.shape, true);
    regions.push_back(graph_.build_region(
        types, [&](const Values& arguments) { return copy_region(region, arguments); },
        scope_of_copy(node)));
  }
  graph_.set_origin(node.origin);
  define(node.results(),
         graph_.emit(node.prim, (*this)(node.operands), std::move(attributes), std::move(regions)));
}

Values CaseBuilder::copy_region(const Region& region, const Values& arguments) {
  define(region.arguments, arguments);
  for (const Node* node : region.nodes) copy(*node);
  return (*this)(region.results);
}

void CaseBuilder::copy_output(size_t position) {
  const Region& body = source_.graph->body();
  Output output = source_.graph->signature().outputs[position];
  if (output.updates_input) {
    const auto input = copies_.find(body.arguments[*output.updates_input]);
    output.updates_input.reset();
    if (input != copies_.end()) output.updates_input = input->second.index;
  }
  graph_.add_output(std::move(output), (*this)(body.results[position]));
}

void CaseBuilder::copy_outputs() {
  for (size_t i = 0; i < source_.graph->body().results.size(); ++i) copy_output(i);
}

Case CaseBuilder::finish(const Substitution& sizes) {
  Graph graph = remove_dead_code(graph_);
  for (const Expr& symbol : sizes.empty() ? Exprs() : untold_symbols(graph)) {
    graph.add_input({concat("size_", symbol.name())}, {DType::u8, {symbol}});
    inputs_.push_back(TensorData::zeros(DType::u8, {sizes.at(symbol).constant()}));
  }
  verify(graph, Error::Kind::user);
  return {std::make_shared<Graph>(std::move(graph)), std::move(inputs_), source_.patience};
}

Case altered(const Case& source, Alterations alterations) {
  CaseBuilder builder(source, std::move(alterations));
  builder.copy_inputs();
  for (const Node* node : source.graph->body().nodes) builder.copy(*node);
  builder.copy_outputs();
  return builder.finish();
}

}  // namespace tensmith::verification
