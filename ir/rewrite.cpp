#include "ir/rewrite.h"

#include <absl/container/flat_hash_set.h>

#include <utility>

#include "ir/error.h"
#include "ir/graph_queries.h"
#include "ir/replay.h"

namespace tensmith {
namespace {

bool is_bind(const Node& node) { return node.prim == Prim::bind; }
bool is_check(const Node& node) { return node.prim == Prim::check; }

// The nodes that an output or a check needs, found in one sweep from the end.
class Liveness {
 public:
  explicit Liveness(const Graph& graph)
      : live_(graph.node_count()), follows_symbols_(any_node(graph.body(), is_bind)) {
    sweep(graph.body());
  }

  bool is_live(const Node& node) const { return live_[node.id]; }
  bool found_dead_code() const { return found_dead_code_; }

 private:
  void sweep(const Region& region) {
    for (Value result : region.results) live_[result.node->id] = true;
    for (size_t i = region.nodes.size(); i-- > 0;) {
      const Node& node = *region.nodes[i];
      if (is_or_holds(node, is_check) ||
          (is_bind(node) && symbols_.contains(node.attributes.expr("symbol")))) {
        live_[node.id] = true;
      }
      if (!live_[node.id]) {
        found_dead_code_ = true;
        continue;
      }
      for (Value operand : node.operands) live_[operand.node->id] = true;
      for (const Region& inner : node.regions) sweep(inner);
      if (follows_symbols_) note_symbols(node);
    }
  }

  // A symbol enters a type only through the attributes of some node before it.
  void note_symbols(const Node& node) {
    for (const auto& [name, attribute] : node.attributes.entries()) {
      for (const Expr& expr : exprs_in(attribute)) {
        for (Expr& symbol : symbols_of(expr)) symbols_.insert(std::move(symbol));
      }
    }
  }

  std::vector<bool> live_;
  absl::flat_hash_set<Expr> symbols_;
  bool follows_symbols_;
  bool found_dead_code_ = false;
};

// Copies the live nodes of another graph, through a rule.
class Copier {
 public:
  Copier(Graph& target, const Liveness& liveness, Rule rule)
      : target_(target), liveness_(liveness), rule_(rule), copies_(target) {}

  Values copy_nodes(const Region& region, const Values& arguments) {
    copies_.define(region.arguments, arguments);
    for (const Node* node : region.nodes) {
      if (liveness_.is_live(*node)) copy_node(*node);
    }
    return copies_(region.results);
  }

 private:
  std::vector<Region> copy_regions(const Node& node) {
    std::vector<Region> regions;
    regions.reserve(node.regions.size());
    for (const Region& region : node.regions) {
      regions.push_back(target_.build_region(
          types_of(region.arguments),
          [&](const Values& arguments) { return copy_nodes(region, arguments); },
          scope_of_copy(node)));
    }
    return regions;
  }

  void copy_node(const Node& node) {
    Values operands = copies_(node.operands);
    std::vector<Region> regions = copy_regions(node);
    target_.set_origin(node.origin);
    std::optional<Values> results = rule_(target_, node, operands, regions);
    if (results && types_of(*results) != node.types) {
      bug("a rewrite changed the result types of ", name_of(node.prim), " in ",
          to_string(node.origin));
    }
    if (!results) {
      results = target_.emit(node.prim, std::move(operands), node.attributes, std::move(regions));
    }
    copies_.define(node.results(), *results);
  }

  Graph& target_;
  const Liveness& liveness_;
  Rule rule_;
  Replay copies_;
};

Graph rebuild(const Graph& graph, const Liveness& liveness, Rule rule) {
  Graph result;
  result.reserve_symbols_of(graph);
  const Signature& signature = graph.signature();
  Values inputs;
  for (Value input : graph.body().arguments) {
    inputs.push_back(result.add_input(signature.inputs[input.index], input.type()));
  }
  Values outputs = Copier(result, liveness, rule).copy_nodes(graph.body(), inputs);
  for (size_t i = 0; i < outputs.size(); ++i) result.add_output(signature.outputs[i], outputs[i]);
  result.set_origin(nullptr);
  return result;
}

std::optional<Values> keep(Graph& /*graph*/, const Node& /*node*/, const Values& /*operands*/,
                           const std::vector<Region>& /*regions*/) {
  return std::nullopt;
}

}  // namespace

Graph rewrite(const Graph& graph, Rule rule) {
  Graph result = rebuild(graph, Liveness(graph), rule);
  Liveness liveness(result);
  if (liveness.found_dead_code()) return rebuild(result, liveness, keep);
  return result;
}

Graph remove_dead_code(const Graph& graph) { return rewrite(graph, keep); }

Values inline_region(Graph& graph, const Region& region, const Values& arguments) {
  if (types_of(arguments) != types_of(region.arguments)) {
    bug("a region is inlined with arguments of other types");
  }
  return Replay(graph).call(region, arguments);
}

}  // namespace tensmith
