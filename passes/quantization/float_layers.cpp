#include "passes/quantization/float_layers.h"

#include <algorithm>

#include "passes/analysis/contraction.h"
#include "passes/builders/merged_views.h"

namespace tensmith {
namespace {

// Fewer take less room than the code that would unpack them.
constexpr int64_t kLeastWeights = 256;
// An integer step takes up to 4 channels of a tap, so an image's colours would fill few of them.
constexpr int64_t kLeastChannels = 8;
// A table that rotates attention's heads is no wider, and looks just like an embedding.
constexpr int64_t kWidestHead = 256;
// Codes spare a table's room, but no time. A smaller one costs more in error than it saves.
constexpr int64_t kLeastTable = 16 << 10;

std::string_view reason_for_table(const Layer& table, std::span<const Layer> all) {
  const bool is_tied = std::ranges::any_of(all, [&](const Layer& other) {
    return other.kind == Layer::Kind::matmul && other.source == table.source;
  });
  if (is_tied) return {};
  if (table.depth() * table.columns() < kLeastTable) return "it is small";
  const OriginRef& origin = table.node->origin;
  const bool is_named = origin != nullptr && (origin->node.starts_with("embedding") ||
                                              origin->node.starts_with("node_embedding"));
  return is_named || table.depth() > kWidestHead ? "" : "its rows are short, like rotary angles";
}

std::string_view reason_for_convolution(const Layer& layer, Scheme::Kind kind) {
  if (is_weights_only(kind)) return "it is a convolution";
  if (is_depthwise(*layer.node)) {
    // Between static layers it passes their codes on.
    return kind == Scheme::Kind::int8_static ? "" : "it is depthwise";
  }
  return layer.weight().size(-2).constant() < kLeastChannels ? "it reads few channels" : "";
}

}  // namespace

std::string_view reason_to_keep_float(const Layer& layer, Scheme::Kind kind,
                                      std::span<const Layer> all) {
  if (layer.weight().dtype() == DType::f64) return "it is float64";
  const bool convolves = layer.kind == Layer::Kind::convolution;
  if (convolves) {
    const std::string_view reason = reason_for_convolution(layer, kind);
    if (!reason.empty() || is_depthwise(*layer.node)) return reason;
  }
  if (layer.depth() < kLeastLayerDepth) return "it is shallow";
  if (layer.columns() == 1 || layer.depth() * layer.columns() < kLeastWeights) return "it is small";
  if (layer.kind == Layer::Kind::embedding) return reason_for_table(layer, all);
  const Expr weights = merged::unbroadcast(layer.weight()).type().element_count();
  const bool is_batch = !convolves && weights != layer.depth() * layer.columns();
  return is_batch && is_weights_only(kind) ? "it has a batch of matrices" : "";
}

}  // namespace tensmith
