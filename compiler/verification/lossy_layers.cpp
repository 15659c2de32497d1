#include "compiler/verification/lossy_layers.h"

#include <absl/container/flat_hash_map.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <tuple>

#include "compiler/quantization/quantization_record.h"
#include "ir/builder.h"
#include "ir/error.h"
#include "ir/target.h"
#include "passes/mixed_precision.h"
#include "passes/winograd.h"

namespace tensmith {
namespace {

using Json = nlohmann::json;

void visit_products(const Region& region, absl::FunctionRef<void(const Node&)> visit) {
  for (const Node* node : region.nodes) {
    if (has_trait(node->prim, trait::contraction)) visit(*node);
    if (node->prim == Prim::composite) continue;
    for (const Region& inner : node->regions) visit_products(inner, visit);
  }
}

// Which operands of its products a target rounds to 16 bits. The passes themselves are asked.
class Rounding {
 public:
  Rounding(const Graph& graph, const Json& report) : name_(report.value("precision", "fp32")) {
    if (name_ != "bf16" && name_ != "fp16") return;
    Target target = find_target(report.at("target").get<std::string>());
    target.mixed_type = dtype_ = name_ == "bf16" ? DType::bf16 : DType::f16;
    const Graph mixed = target.is_gpu() ? mix_precision(graph, target)
                                        : mix_precision(use_winograd(graph, target), target);
    visit_products(mixed.body(), [&](const Node& node) {
      if (node.operands[1].dtype() != dtype_) return;
      rounds_input_[key_of(node)] = node.operands[0].dtype() == dtype_;
    });
  }

  std::optional<LossyLayer> of(const Node& node, const std::string& name) const {
    const auto found = rounds_input_.find(key_of(node));
    if (found == rounds_input_.end() || node.operands[1].dtype() != DType::f32) return std::nullopt;
    const auto build = [&node, dtype = dtype_, both = found->second](Values operands) {
      for (Value& operand : std::span(operands).subspan(both ? 0 : 1)) {
        operand = prims::convert(rounded_early(operand, dtype), DType::f32);
      }
      return operands[0].graph().emit(node.prim, operands, node.attributes)[0];
    };
    return LossyLayer{name, name_, &node, build, false, found->second};
  }

 private:
  // What a product keeps through those passes.
  using Key = std::tuple<const Origin*, Prim, Shape>;
  static Key key_of(const Node& node) {
    return {node.origin.get(), node.prim, node.operands[1].shape()};
  }

  std::string name_;
  DType dtype_ = DType::f32;
  absl::flat_hash_map<Key, bool> rounds_input_;
};

QuantizationRecord record_of(const Json& report) {
  if (!report.contains("quantization")) return {};
  return parse_quantization_record(report["quantization"].dump());
}

LossyLayer quantized_form(const Layer& layer, const Scheme& scheme) {
  return {.name = layer.name,
          .form = std::string(name_of(scheme.kind)),
          .node = layer.node,
          .build = [=](const Values& operands) { return quantized_layer(layer, scheme, operands); },
          .is_quantized = true,
          .rounds_input = !is_weights_only(scheme.kind)};
}

}  // namespace

LossyLayers find_lossy_layers(const Graph& graph, const Artifact& library, int64_t entry) {
  const Json report = Json::parse(library.report());
  const Json renamed = report.at("entries").at(entry).value("renamed_parameters", Json::object());
  const QuantizationRecord record = record_of(report);
  LossyLayers found;
  absl::flat_hash_map<const Node*, std::optional<std::string>> float_names;
  for (Layer& layer : find_layers(graph)) {
    layer.source = renamed.value(layer.source, layer.source);
    const LayerRecord* recorded = record.find(layer);
    const bool is_quantized = recorded != nullptr && recorded->scheme.kind != Scheme::Kind::none;
    if (is_quantized) found.layers.push_back(quantized_form(layer, recorded->scheme));
    float_names[layer.node] = is_quantized ? std::nullopt : std::optional(layer.name);
    // A buffer that only another entry point writes is a weight here, and state in the library.
    const auto is_source = [&](const Json& state) { return state.at("name") == layer.source; };
    if (!record.mode.empty() && recorded == nullptr &&
        std::ranges::none_of(report.at("state"), is_source)) {
      found.unknown.push_back(layer.name);
    }
  }

  // A GPU also rounds products without a weight, such as attention's.
  const Rounding rounding(graph, report);
  absl::flat_hash_map<std::string, int> counts;
  visit_products(graph.body(), [&](const Node& node) {
    const auto [name, is_new] = float_names.try_emplace(&node);
    if (is_new) {
      const std::string origin = node.origin ? node.origin->node : "product";
      name->second = concat(origin, " (product ", ++counts[origin], ")");
    }
    if (!name->second) return;
    if (auto layer = rounding.of(node, *name->second)) found.layers.push_back(std::move(*layer));
  });
  std::ranges::sort(found.layers, {}, [](const LossyLayer& layer) { return layer.node->id; });
  return found;
}

}  // namespace tensmith
