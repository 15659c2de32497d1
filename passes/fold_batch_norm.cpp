#include "passes/fold_batch_norm.h"

#include <absl/container/flat_hash_map.h>

#include "ir/builder.h"
#include "ir/graph_queries.h"
#include "ir/rewrite.h"
#include "passes/analysis/axes.h"
#include "passes/analysis/preparable.h"
#include "passes/analysis/uses.h"
#include "passes/builders/merged_views.h"

namespace tensmith {
namespace {

// Keeps the cost of one node constant.
constexpr size_t kMaxViews = 6;

// A value of the old graph as views(product * scale + bias).
struct Chain {
  const Node* product = nullptr;  // of the old graph, like the views
  Value x, weight;
  std::optional<Value> scale, bias;  // vectors over the output channels
  std::vector<const Node*> views;
  int64_t channel_axis = 0;  // after the views
};

// Stretches a vector over the last axis of `shape`.
Value along_last_axis(Value vector, const Shape& shape) {
  Shape small(shape.size(), 1);
  small.back() = shape.back();
  return merged::broadcast(merged::reshape(vector, small), shape);
}

Value scale_weight(const Chain& chain, Value scale) {
  const Shape& shape = chain.weight.shape();
  Shape small(shape.size(), 1);
  small.back() = shape.back();
  if (chain.product->prim == Prim::convolution) small.front() = shape.front();  // the groups
  return prims::apply(Prim::mul,
                      {chain.weight, merged::broadcast(merged::reshape(scale, small), shape)});
}

Value build(Graph& graph, const Chain& chain) {
  const OriginRef origin = graph.origin();
  const Value weight = chain.scale ? scale_weight(chain, *chain.scale) : chain.weight;
  graph.set_origin(chain.product->origin);
  Value result = graph.emit(chain.product->prim, {chain.x, weight}, chain.product->attributes)[0];
  graph.set_origin(origin);
  if (chain.bias) {
    result = prims::apply(Prim::add, {result, along_last_axis(*chain.bias, result.shape())});
  }
  for (const Node* view : chain.views)
    result = graph.emit(view->prim, {result}, view->attributes)[0];
  return result;
}

std::optional<int64_t> axis_after(const Node& view, int64_t axis) {
  if (view.prim == Prim::transpose) return inverse(view.attributes.ints("axes"))[axis];
  const auto groups = axis_groups(view.operands[0].shape(), view.types[0].shape);
  if (!groups) return std::nullopt;
  for (const AxisGroup& group : *groups) {
    if (group.from == Ints{axis} && group.to.size() == 1) return group.to[0];
  }
  return std::nullopt;
}

void absorb(Chain& chain, Prim prim, Value vector) {
  if (prim == Prim::add || prim == Prim::sub) {
    if (chain.bias) {
      chain.bias = prims::apply(prim, {*chain.bias, vector});
    } else {
      chain.bias = prim == Prim::add ? vector : prims::apply(Prim::neg, {vector});
    }
    return;
  }
  if (chain.bias) chain.bias = prims::apply(prim, {*chain.bias, vector});
  if (!chain.scale && prim == Prim::mul) {
    chain.scale = vector;
  } else {
    chain.scale = prims::apply(prim, {chain.scale.value_or(prims::full_like(vector, 1.0)), vector});
  }
}

class Folder {
 public:
  explicit Folder(const Graph& graph) : uses_(graph), preparable_(graph) {}

  std::optional<Values> operator()(Graph& graph, const Node& node, const Values& operands,
                                   const std::vector<Region>& /*regions*/) {
    if (preparable_.is_fixed(node.result())) return std::nullopt;
    switch (node.prim) {
      case Prim::convolution:
      case Prim::matmul:
        start(node, operands);
        return std::nullopt;
      case Prim::reshape:
      case Prim::transpose:
        follow_view(node);
        return std::nullopt;
      case Prim::add:
      case Prim::mul:
        if (auto results = extend(graph, node, operands, 1)) return results;
        return extend(graph, node, operands, 0);
      case Prim::sub:
      case Prim::div:
        return extend(graph, node, operands, 0);
      default:
        return std::nullopt;
    }
  }

 private:
  // Scaled 16-bit weights would be rounded anew, and broadcast or packed ones stored in full.
  void start(const Node& node, const Values& operands) {
    const Value weight = node.operands[1];
    const Value result = node.result();
    const bool wide = weight.dtype() == DType::f32 || weight.dtype() == DType::f64;
    if (!wide || result.dtype() != weight.dtype() || !preparable_.is_fixed(weight) ||
        weight.node->prim == Prim::broadcast || without_views(weight).node->prim == Prim::unpack ||
        node.attributes.integer("panel") != 0) {
      return;
    }
    chains_[result] = {.product = &node,
                       .x = operands[0],
                       .weight = operands[1],
                       .channel_axis = result.rank() - 1};
  }

  const Chain* chain_of(Value value) const {
    const auto found = chains_.find(value);
    return found != chains_.end() && uses_.is_single(value) ? &found->second : nullptr;
  }

  void follow_view(const Node& view) {
    const Chain* before = chain_of(view.operands[0]);
    if (before == nullptr || before->views.size() == kMaxViews) return;
    const auto axis = axis_after(view, before->channel_axis);
    if (!axis) return;
    Chain chain = *before;
    chain.views.push_back(&view);
    chain.channel_axis = *axis;
    chains_[view.result()] = std::move(chain);
  }

  // A single number is left alone: it is free in an epilogue, and needs no copy of the weights.
  std::optional<Values> extend(Graph& graph, const Node& node, const Values& operands, int side) {
    const Chain* before = chain_of(node.operands[side]);
    if (before == nullptr || !preparable_.is_fixed(merged::unbroadcast(node.operands[1 - side]))) {
      return std::nullopt;
    }
    const Value factor = merged::unbroadcast(operands[1 - side]);
    const Expr channels = node.types[0].shape[before->channel_axis];
    Shape per_channel(factor.rank(), 1);
    per_channel[before->channel_axis] = channels;
    if (channels == 1 || factor.shape() != per_channel) return std::nullopt;

    Chain chain = *before;
    absorb(chain, node.prim, merged::reshape(factor, {channels}));
    const Value result = build(graph, chain);
    chains_[node.result()] = std::move(chain);
    return Values{result};
  }

  Uses uses_;
  Preparable preparable_;
  absl::flat_hash_map<Value, Chain> chains_;
};

}  // namespace

Graph fold_batch_norm(const Graph& graph) {
  Folder folder(graph);
  return rewrite(graph, std::ref(folder));
}

}  // namespace tensmith
