// Forward mode: copies a region's nodes, and emits each one's tangent after it.
#include <algorithm>

#include "ir/builder.h"
#include "ir/replay.h"
#include "passes/autodiff/dependence.h"
#include "passes/autodiff/rules.h"

namespace tensmith::autodiff {
namespace {

class ForwardMode {
 public:
  ForwardMode(Graph& graph, const Region& region, const Values& varied)
      : graph_(graph), replay_(graph), active_(region, varied, Dependence::Kind::derivative) {}

  Dual run(const Region& region, const Values& arguments, const Tangents& tangents) {
    run_nodes(region, arguments, tangents);
    Values outputs = replay_(region.results);
    return {outputs, or_zeros(tangents_of(region.results), outputs)};
  }

 private:
  Tangents tangents_of(const Values& values) const {
    Tangents tangents;
    for (Value value : values) {
      const auto found = tangents_.find(value);
      tangents.push_back(found == tangents_.end() ? std::nullopt : found->second);
    }
    return tangents;
  }

  void set_tangents(const Values& values, const Tangents& tangents) {
    for (size_t i = 0; i < values.size(); ++i) {
      if (active_.contains(values[i])) tangents_[values[i]] = tangents[i];
    }
  }

  void run_nodes(const Region& region, const Values& arguments, const Tangents& tangents) {
    replay_.define(region.arguments, arguments);
    set_tangents(region.arguments, tangents);
    run_nodes(region);
  }

  void run_nodes(const Region& region) {
    for (const Node* node : region.nodes) visit(*node);
  }

  // Control flow passes each value on, followed by its tangent where the `slot` for it is active.
  Values pack(const Values& values, const Values& slots) const {
    Values packed;
    for (size_t i = 0; i < values.size(); ++i) {
      const Value copy = replay_(values[i]);
      packed.push_back(copy);
      if (active_.contains(slots[i]))
        packed.push_back(or_zeros(tangents_of({values[i]}), {copy})[0]);
    }
    return packed;
  }

  void unpack(const Values& packed, const Values& slots) {
    auto next = packed.begin();
    for (Value slot : slots) {
      replay_.define({slot}, {*next++});
      if (active_.contains(slot)) tangents_[slot] = *next++;
    }
  }

  Values run_packed(const Region& region, const Values& arguments, const Values& slots) {
    unpack(arguments, region.arguments);
    run_nodes(region);
    return pack(region.results, slots);
  }

  Values control(const Node& node) {
    const Region& body = node.regions.back();
    const auto step = [&](const Values& packed) {
      return run_packed(body, packed, node.results());
    };
    if (node.prim == Prim::cond) {
      return prims::cond(
          replay_(node.operands[0]),
          [&] { return run_packed(node.regions[0], {}, node.results()); },
          [&] { return step({}); });
    }
    const Values operands = pack(node.operands, body.arguments);
    if (node.prim == Prim::while_loop) {
      const Region& test = node.regions[0];
      const auto proceed = [&](const Values& packed) {
        unpack(packed, test.arguments);
        return replay_.call(test, replay_(test.arguments))[0];
      };
      return prims::while_loop(operands, proceed, step);
    }
    const Values carries = part(body.arguments, 0, node.attributes.integer("carried"));
    const size_t carried = carries.size() + active_.among(carries).size();
    return prims::scan(graph_, replay_.renamed(node.attributes).expr("length"),
                       part(operands, 0, carried), part(operands, carried), step);
  }

  void visit(const Node& node) {
    if (!active_.contains_any(node.results())) {
      replay_.copy(node);
      return;
    }
    const OriginScope origin(graph_, node);
    if (has_trait(node.prim, trait::control) && node.prim != Prim::composite) {
      return unpack(control(node), node.results());
    }
    const Values results = replay_.copy(node);
    const Tangents tangents = tangents_of(node.operands);
    if (std::ranges::none_of(tangents, &OptionalValue::has_value)) return;
    if (node.prim != Prim::composite) {
      const Attributes attributes = replay_.renamed(node.attributes);
      const Application at{attributes, replay_(node.operands), results};
      set_tangents(node.results(), {forward_rule(node.prim, at, tangents)});
    } else if (const std::optional<Tangents> ruled = push_composite(*results[0].node, tangents)) {
      set_tangents(node.results(), *ruled);
    } else {
      run_nodes(node.regions[0], replay_(node.operands), tangents);
      set_tangents(node.results(), tangents_of(node.regions[0].results));
    }
  }

  Graph& graph_;
  Replay replay_;
  Dependence active_;
  absl::flat_hash_map<Value, OptionalValue> tangents_;
};

}  // namespace

Dual jvp(Function function, const Values& inputs, const Tangents& tangents) {
  const Tangents given = accept(tangents, inputs, "tangent", "input");
  const Region region = trace(function, inputs);
  const Values varied = chosen(region.arguments, present(given));
  return ForwardMode(inputs[0].graph(), region, varied).run(region, inputs, given);
}

}  // namespace tensmith::autodiff
