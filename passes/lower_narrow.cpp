#include "passes/lower_narrow.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "ir/graph_queries.h"
#include "ir/replay.h"
#include "ir/rewrite.h"

namespace tensmith {
namespace {

Type as_bytes(Type type) {
  if (is_narrow(type.dtype)) type.dtype = DType::u8;
  return type;
}

Attributes attributes_for_bytes(const Node& node) {
  Attributes attributes = node.attributes;
  for (const auto& [name, attribute] : node.attributes.entries()) {
    const auto* dtype = std::get_if<DType>(&attribute);
    if (dtype != nullptr && is_narrow(*dtype)) attributes.set(name, DType::u8);
  }
  if (node.prim == Prim::parameter && is_narrow(node.types[0].dtype)) {
    attributes.set("bytes", Expr(1));
  } else if (node.prim == Prim::literal && is_narrow(node.types[0].dtype)) {
    TensorData data = node.attributes.data("data");
    data.dtype = DType::u8;
    attributes.set("data", std::move(data));
  }
  return attributes;
}

class NarrowLowering {
 public:
  explicit NarrowLowering(Graph& graph) : graph_(graph), copies_(graph) {}

  Values lower(const Region& region, const Values& arguments) {
    copies_.define(region.arguments, arguments);
    for (const Node* node : region.nodes) copies_.define(node->results(), lower(*node));
    return copies_(region.results);
  }

 private:
  Values lower(const Node& node) {
    std::vector<Region> regions;
    for (const Region& region : node.regions) {
      std::vector<Type> types = types_of(region.arguments);
      std::ranges::transform(types, types.begin(), as_bytes);
      regions.push_back(graph_.build_region(
          types, [&](const Values& arguments) { return lower(region, arguments); },
          scope_of_copy(node)));
    }
    graph_.set_origin(node.origin);
    Values operands = copies_(node.operands);
    if (node.prim == Prim::bitcast && operands[0].type() == as_bytes(node.types[0])) {
      return operands;
    }
    return graph_.emit(node.prim, std::move(operands), attributes_for_bytes(node),
                       std::move(regions));
  }

  Graph& graph_;
  Replay copies_;
};

}  // namespace

bool holds_narrow(const Graph& graph) { return holds_dtype(graph.body(), is_narrow); }

Graph lower_narrow(const Graph& graph) {
  const auto marked = [](auto declared, Value value) {
    if (is_narrow(value.dtype())) declared.narrow_type = value.dtype();
    return declared;
  };
  Graph result;
  result.reserve_symbols_of(graph);
  const Region& body = graph.body();
  Values inputs;
  for (const Value input : body.arguments) {
    inputs.push_back(result.add_input(marked(graph.signature().inputs[input.index], input),
                                      as_bytes(input.type())));
  }
  const Values outputs = NarrowLowering(result).lower(body, inputs);
  for (size_t i = 0; i < outputs.size(); ++i) {
    result.add_output(marked(graph.signature().outputs[i], body.results[i]), outputs[i]);
  }
  return remove_dead_code(result);
}

}  // namespace tensmith
