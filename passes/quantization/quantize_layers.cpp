#include "passes/quantization/quantize_layers.h"

#include <absl/container/flat_hash_map.h>

#include <algorithm>
#include <ranges>

#include "ir/rewrite.h"
#include "ops/promotion.h"

namespace tensmith {
namespace {

// Rounding keeps the order of values, so these give the same codes before it as after it.
bool passes_codes_on(Prim prim) {
  return prim == Prim::reshape || prim == Prim::transpose || prim == Prim::pad ||
         prim == Prim::cat || prim == Prim::window || prim == Prim::amax;
}

// What the users of a value ask of it.
struct Demand {
  std::optional<Range> range;
  bool covers_all = false;  // whether that range was measured on all of its elements
  bool is_residual = false;
  bool needs_floats = false;

  void ask_for(const Range& wanted, bool on_all) {
    needs_floats |= range && *range != wanted;
    range = wanted;
    covers_all |= on_all;
  }

  bool codes_suffice() const { return range && !needs_floats && (covers_all || !is_residual); }
};

class LayerQuantizer {
 public:
  LayerQuantizer(const Graph& graph, std::span<const Layer> layers,
                 std::span<const Scheme> schemes) {
    for (size_t i = 0; i < layers.size(); ++i) {
      if (schemes[i].kind != Scheme::Kind::none) plans_[layers[i].node] = {&layers[i], &schemes[i]};
    }
    for (const Value result : graph.body().results) demands_[result].needs_floats = true;
    for (const Node* node : graph.body().nodes | std::views::reverse) note_demands(*node);
  }

  std::optional<Values> operator()(Graph& graph, const Node& node, const Values& operands,
                                   const std::vector<Region>& regions) {
    if (node.types.size() != 1 || !regions.empty()) return std::nullopt;
    const Value result = rebuild(graph, node, operands);
    const std::optional<Range> range = range_of(node.result());
    if (!range) return Values{result};
    if (!passes_codes_on(node.prim)) {
      codes_[node.result()] = static_codes(result, *range);
    } else if (std::ranges::any_of(node.operands, [&](Value x) { return has_own_codes(x); })) {
      Values codes;
      for (size_t i = 0; i < operands.size(); ++i) {
        codes.push_back(codes_of(node.operands[i], operands[i], *range));
      }
      codes_[node.result()] = graph.emit(node.prim, codes, node.attributes)[0];
    }
    return Values{result};
  }

 private:
  struct Plan {
    const Layer* layer = nullptr;
    const Scheme* scheme = nullptr;
  };

  // That of a static convolution's input.
  std::optional<Range> input_range(const Node& node) const {
    const auto plan = plans_.find(&node);
    if (plan == plans_.end() || node.prim != Prim::convolution ||
        plan->second.scheme->kind != Scheme::Kind::int8_static) {
      return std::nullopt;
    }
    return plan->second.scheme->range;
  }

  // That of a value which nothing needs as floats.
  std::optional<Range> range_of(Value x) const {
    const auto found = demands_.find(x);
    if (found == demands_.end() || !found->second.codes_suffice()) return std::nullopt;
    return found->second.range;
  }

  void note_demands(const Node& node) {
    if (const std::optional<Range> range = input_range(node)) {
      demands_[node.operands[0]].ask_for(*range, true);
      return;
    }
    if (passes_codes_on(node.prim) && range_of(node.result())) {
      const Demand own = demands_[node.result()];
      const bool keeps_all = node.prim != Prim::window && node.prim != Prim::amax;
      for (const Value operand : node.operands) {
        demands_[operand].ask_for(*own.range, own.covers_all && keeps_all);
      }
      return;
    }
    for (const Value operand : node.operands) {
      (node.prim == Prim::add ? demands_[operand].is_residual : demands_[operand].needs_floats) =
          true;
    }
    if (node.regions.empty()) return;
    for (const Value captured : captured_values(node)) demands_[captured].needs_floats = true;
  }

  // A pad's fill is no reason to make codes early.
  bool has_own_codes(Value x) const { return x.rank() > 0 && codes_.contains(x); }

  Value codes_of(Value old, Value rebuilt, const Range& range) const {
    const auto found = codes_.find(old);
    return found != codes_.end() ? found->second : static_codes(rebuilt, range);
  }

  Value rebuild(Graph& graph, const Node& node, Values operands) const {
    if (const std::optional<Range> range = input_range(node)) {
      const Value codes = codes_of(node.operands[0], operands[0], *range);
      return int8_convolution(node, from_static_codes(codes, *range), operands[1]);
    }
    if (const auto plan = plans_.find(&node); plan != plans_.end()) {
      return quantized_layer(*plan->second.layer, *plan->second.scheme, operands);
    }
    for (size_t i = 0; node.prim == Prim::add && i < operands.size(); ++i) {
      const Value old = node.operands[i];
      if (!has_own_codes(old)) continue;
      operands[i] = ops::to(from_static_codes(codes_.at(old), *range_of(old)), old.dtype());
    }
    return graph.emit(node.prim, operands, node.attributes)[0];
  }

  absl::flat_hash_map<const Node*, Plan> plans_;
  absl::flat_hash_map<Value, Demand> demands_;
  absl::flat_hash_map<Value, Value> codes_;  // from a value of the old graph to one of the new
};

}  // namespace

Graph quantize_layers(const Graph& graph, std::span<const Layer> layers,
                      std::span<const Scheme> schemes) {
  LayerQuantizer quantizer(graph, layers, schemes);
  return rewrite(graph, std::ref(quantizer));
}

}  // namespace tensmith
