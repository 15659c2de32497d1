#include "compiler/verification/probe.h"

#include <absl/container/flat_hash_map.h>

#include <map>

#include "ir/builder.h"
#include "ir/error.h"
#include "ir/lists.h"
#include "ir/replay.h"
#include "ops/logic.h"
#include "ops/promotion.h"

namespace tensmith {
namespace {

Value sums_of_squares(Value lossy, Value exact) {
  using ops::operator-, ops::operator*;
  const Shape flat = {exact.type().element_count()};
  exact = prims::reshape(exact, flat);
  const auto sum = [&](Value x) {
    return prims::reduce(Prim::sum, ops::where(ops::isfinite(exact), x * x, 0), {0});
  };
  const Value wide = ops::to(exact, DType::f64);
  return prims::cat({sum(ops::to(prims::reshape(lossy, flat), DType::f64) - wide), sum(wide)}, 0);
}

class ProbeBuilder {
 public:
  ProbeBuilder(const Graph& source, std::span<const LossyLayer> layers) : layers_(layers) {
    graph.reserve_symbols_of(source);
    const Signature& signature = source.signature();
    Values inputs;
    for (const Value input : source.body().arguments) {
      inputs.push_back(graph.add_input(signature.inputs[input.index], input.type()));
    }
    for (size_t i = 0; i <= layers.size(); ++i) {
      switches_.push_back(graph.add_input({concat("tensmith.switch.", i)}, {DType::boolean, {}}));
      if (i < layers.size()) positions_[layers[i].node] = i;
    }

    Sums sums;
    const Values results = copy_region(source.body(), inputs, Replay(graph), sums);
    for (size_t i = 0; i < results.size(); ++i) graph.add_output(signature.outputs[i], results[i]);
    for (const auto& [layer, value] : sums) {
      graph.add_output({concat("tensmith.sums.", layer)}, value);
    }
  }

  Graph graph;

 private:
  using Sums = std::map<size_t, Value>;  // by layer

  Value zeros() { return prims::full(graph, {DType::f64, {2}}, 0.0); }

  void list_layers_in(const Node& node, std::vector<size_t>& layers) const {
    if (positions_.contains(&node)) layers.push_back(positions_.at(&node));
    for (const Region& region : node.regions) {
      for (const Node* inner : region.nodes) list_layers_in(*inner, layers);
    }
  }

  Values copy_region(const Region& region, const Values& arguments, const Replay& outer,
                     Sums& sums) {
    Replay copies = outer.nested();
    copies.define(region.arguments, arguments);
    for (const Node* node : region.nodes) {
      std::vector<size_t> layers;
      list_layers_in(*node, layers);
      if (layers.empty()) {
        copies.copy(*node);
        continue;
      }
      const OriginScope origin(graph, *node);
      const Values results = node->regions.empty() ? switched(layers.front(), copies)
                                                   : copy_control(*node, layers, copies);
      copies.define(node->results(), results);
      for (size_t i = 0; i < layers.size(); ++i) sums[layers[i]] = results[node->types.size() + i];
    }
    return copies(region.results);
  }

  // This and the next give the node's results, and then the sums of its layers.
  Values switched(size_t position, Replay& copies) {
    const LossyLayer& layer = layers_[position];
    const Value exact = copies.copy(*layer.node)[0];
    const auto both = [&]() -> Values {
      const Value lossy = layer.build(copies(layer.node->operands));
      return {ops::where(switches_.back(), lossy, exact), sums_of_squares(lossy, exact)};
    };
    return prims::cond(switches_[position], both, [&] { return Values{exact, zeros()}; });
  }

  // A branch yields the sums, and a loop carries them.
  Values copy_control(const Node& node, const std::vector<size_t>& layers, const Replay& copies) {
    const bool loops = node.prim == Prim::while_loop;
    if (!loops && node.prim != Prim::cond) bug("a layer lies in a ", name_of(node.prim));
    const Values initial(loops ? layers.size() : 0, zeros());
    std::vector<Region> regions;
    for (const Region& region : node.regions) {
      std::vector<Type> types = joined(types_of(region.arguments), types_of(initial));
      for (Type& type : types) type.shape = copies.renamed(std::move(type.shape));
      const bool is_condition = loops && regions.empty();
      regions.push_back(graph.build_region(types, [&](const Values& arguments) {
        Sums sums;
        Values results = copy_region(region, arguments, copies, sums);
        for (size_t i = 0; !is_condition && i < layers.size(); ++i) {
          const Value own = sums.contains(layers[i]) ? sums[layers[i]] : zeros();
          results.push_back(
              loops ? prims::apply(Prim::add, {arguments[region.arguments.size() + i], own}) : own);
        }
        return results;
      }));
    }
    return graph.emit(node.prim, joined(copies(node.operands), initial),
                      copies.renamed(node.attributes), std::move(regions));
  }

  std::span<const LossyLayer> layers_;
  absl::flat_hash_map<const Node*, size_t> positions_;
  Values switches_;
};

}  // namespace

Graph make_probe(const Graph& graph, std::span<const LossyLayer> layers) {
  return std::move(ProbeBuilder(graph, layers).graph);
}

}  // namespace tensmith
