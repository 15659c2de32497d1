#include "passes/layout.h"

#include <absl/container/flat_hash_map.h>

#include <algorithm>

#include "ir/rewrite.h"
#include "passes/analysis/axes.h"
#include "passes/analysis/view_index.h"
#include "passes/builders/merged_views.h"

namespace tensmith {
namespace {

// Keeps the search for an input short.
constexpr int kMaxStepsFromInput = 4;

// A value of the old graph as transpose(stored, axes), where `stored` is in a convolution's order.
struct Form {
  Value stored;
  Ints axes;
};

// The attributes of the same node, applied before the transpose by `axes`.
Attributes before_transpose(const Node& node, const Ints& axes) {
  Attributes attributes = node.attributes;
  auto reorder = [&](const char* name) {
    attributes.set(name, permute(node.attributes.exprs(name), inverse(axes)));
  };
  if (node.prim == Prim::pad) {
    for (const char* name : {"low", "high"}) reorder(name);
  } else if (node.prim == Prim::slice) {
    for (const char* name : {"starts", "steps", "shape"}) reorder(name);
  } else if (node.prim == Prim::cat || has_trait(node.prim, trait::cumulative)) {
    attributes.set("axis", Expr(axes[node.attributes.integer("axis")]));
  } else if (node.prim == Prim::window || has_trait(node.prim, trait::reduction)) {
    Ints named = permute(axes, node.attributes.ints("axes"));
    if (node.prim != Prim::window) std::ranges::sort(named);
    attributes.set("axes", to_exprs(named));
  }
  return attributes;
}

bool commutes_with_transpose(Prim prim) {
  return has_trait(prim, trait::elementwise) || has_trait(prim, trait::reduction) ||
         prim == Prim::pad || prim == Prim::slice || prim == Prim::cat ||
         has_trait(prim, trait::cumulative) || prim == Prim::window || prim == Prim::barrier;
}

// Simplifying moves elementwise nodes between an input and its transpose.
bool comes_from_input(Value x, int steps = kMaxStepsFromInput) {
  if (x.node->prim == Prim::arguments) return true;
  return steps > 0 && has_trait(x.node->prim, trait::elementwise) &&
         std::ranges::any_of(x.node->operands,
                             [&](Value operand) { return comes_from_input(operand, steps - 1); });
}

// An image that arrives in a convolution's order, as those that a forward pass saves do.
bool is_channels_last_input(const Node& node) {
  if (node.prim != Prim::transpose || !comes_from_input(node.operands[0])) return false;
  Ints channels_first = identity_axes(node.types[0].rank());
  if (channels_first.size() < 4) return false;
  std::rotate(channels_first.begin() + 1, channels_first.end() - 1, channels_first.end());
  return node.attributes.ints("axes") == channels_first;
}

class Layout {
 public:
  std::optional<Values> operator()(Graph& graph, const Node& node, const Values& operands,
                                   const std::vector<Region>& /*regions*/) {
    const std::optional<Form> form = sink(graph, node, operands);
    if (!form) return std::nullopt;
    forms_[node.result()] = *form;
    // This transpose is dead code unless a user needs the original order.
    return Values{merged::transpose(form->stored, form->axes)};
  }

 private:
  std::optional<Form> sink(Graph& graph, const Node& node, const Values& operands) const {
    if (node.prim == Prim::convolution) {
      const Value result = graph.emit(node.prim, operands, node.attributes)[0];
      return Form{result, identity_axes(result.rank())};
    }
    if (is_channels_last_input(node)) return Form{operands[0], node.attributes.ints("axes")};
    if (node.prim == Prim::scatter) return sink_scatter(graph, node, operands);
    const Form* leader = first_form(node);
    if (leader == nullptr) return std::nullopt;
    if (node.prim == Prim::transpose) {
      return Form{leader->stored, permute(leader->axes, node.attributes.ints("axes"))};
    }
    if (node.prim == Prim::reshape) {
      const auto swapped = reshape_first(leader->stored.shape(), leader->axes, node.types[0].shape);
      if (!swapped) return std::nullopt;
      return Form{merged::reshape(leader->stored, swapped->shape), swapped->axes};
    }
    if (node.prim == Prim::gather) return sink_gather(graph, node, operands);
    if (!commutes_with_transpose(node.prim)) return std::nullopt;

    Ints axes = leader->axes;
    Values stored = operands;
    const size_t tensors = node.prim == Prim::pad ? 1 : operands.size();
    for (size_t i = 0; i < tensors; ++i) {
      const auto own = forms_.find(node.operands[i]);
      stored[i] = own == forms_.end() ? merged::transpose(operands[i], inverse(axes))
                                      : merged::transpose(own->second.stored,
                                                          permute(own->second.axes, inverse(axes)));
    }
    const Value result = graph.emit(node.prim, stored, before_transpose(node, axes))[0];
    while (std::ssize(axes) < result.rank()) axes.push_back(std::ssize(axes));  // a window's own
    return Form{result, axes};
  }

  // A gather that takes whole pixels, as resizing does, keeps their channels together.
  std::optional<Form> sink_gather(Graph& graph, const Node& node, const Values& operands) const {
    const auto found = forms_.find(node.operands[0]);
    if (found == forms_.end() || node.types[0].rank() != operands[0].rank()) return std::nullopt;
    const auto& [image, axes] = found->second;
    const Ints order = inverse(axes);
    if (!counts_along(node.operands[1 + order.back()], order.back())) return std::nullopt;
    Values stored = {image};
    for (const int64_t axis : order) stored.push_back(merged::transpose(operands[1 + axis], order));
    return Form{graph.emit(Prim::gather, stored, node.attributes)[0], axes};
  }

  // So does a sum of updates that stay in their channels, as the gradient of a pool is.
  std::optional<Form> sink_scatter(Graph& graph, const Node& node, const Values& operands) const {
    const auto found = forms_.find(node.operands[1]);
    if (found == forms_.end() || operands[0].rank() != operands[1].rank() ||
        node.attributes.text("combine") != "add") {
      return std::nullopt;
    }
    const auto& [updates, axes] = found->second;
    const Ints order = inverse(axes);
    if (order.empty() || !counts_along(node.operands[2 + order.back()], order.back())) {
      return std::nullopt;
    }
    Values stored = {merged::transpose(operands[0], order), updates};
    for (const int64_t axis : order) stored.push_back(merged::transpose(operands[2 + axis], order));
    return Form{graph.emit(Prim::scatter, stored, node.attributes)[0], axes};
  }

  const Form* first_form(const Node& node) const {
    const size_t tensors = node.prim == Prim::pad ? 1 : node.operands.size();
    for (size_t i = 0; i < tensors; ++i) {
      const auto found = forms_.find(node.operands[i]);
      if (found != forms_.end()) return &found->second;
    }
    return nullptr;
  }

  absl::flat_hash_map<Value, Form> forms_;
};

}  // namespace

Graph choose_layout(const Graph& graph) {
  Layout layout;
  return rewrite(graph, std::ref(layout));
}

}  // namespace tensmith
