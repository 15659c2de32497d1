#include "passes/quantization/layers.h"

#include <absl/container/flat_hash_map.h>
#include <absl/strings/ascii.h>

#include <algorithm>

#include "ir/error.h"
#include "ir/graph_queries.h"
#include "passes/analysis/contraction.h"
#include "passes/analysis/preparable.h"
#include "passes/analysis/view_index.h"
#include "passes/builders/merged_views.h"

namespace tensmith {
namespace {

// Padding may make a weight this many times as large as the tensors behind it. What grows more,
// such as a product of thin factors, would take more room as codes than it does now.
constexpr int64_t kMostGrowth = 2;

// PyTorch's details are "module, file:line" or either half; ONNX's are types such as "MatMul".
std::string name_from(const Node& node) {
  if (node.origin == nullptr) return std::string(name_of(node.prim));
  const std::string& detail = node.origin->detail;
  if (const size_t comma = detail.find(", "); comma != std::string::npos) {
    return detail.substr(0, comma);
  }
  const bool is_module =
      !detail.empty() && !absl::ascii_isupper(detail[0]) && detail.find(':') == std::string::npos;
  return is_module ? detail : node.origin->node;
}

std::string name_of_stored(const Node& stored) {
  if (stored.prim == Prim::parameter) return stored.attributes.text("name");
  const TensorData& data = stored.attributes.data("data");
  const std::string_view bytes(reinterpret_cast<const char*>(data.bytes.get()), data.byte_size());
  return concat("constant ", absl::Hex(std::hash<std::string_view>()(bytes)));
}

bool takes_whole_rows(const Node& gather) {
  const Value table = gather.operands[0];
  if (table.rank() != 2 || gather.types[0].rank() == 0) return false;
  const Value columns = gather.operands[2];
  return counts_along(columns, -1) && merged::unbroadcast(columns).size(-1) == table.size(1);
}

class LayerFinder {
 public:
  explicit LayerFinder(const Graph& graph) : preparable_(graph), sources_(graph.node_count()) {
    visit(graph.body(), false);
  }

  std::vector<Layer> layers() && { return std::move(layers_); }

 private:
  // The stored floats behind a fixed value.
  struct Sources {
    const Node* largest = nullptr;
    int64_t elements = 0;
  };

  void visit(const Region& region, bool nested) {
    for (const Node* node : region.nodes) {
      for (const Region& inner : node->regions) visit(inner, true);
      if (node->types.size() != 1) continue;
      if (preparable_.is_fixed(node->result())) {
        sources_[node->id] = sources_of(*node);
      } else if (node->prim == Prim::convolution) {
        consider(*node, Layer::Kind::convolution, 1, nested);
      } else if (node->prim == Prim::matmul) {
        consider(*node, Layer::Kind::matmul, is_fixed(node->operands[1]) ? 1 : 0, nested);
      } else if (node->prim == Prim::gather && takes_whole_rows(*node)) {
        consider(*node, Layer::Kind::embedding, 0, nested);
      }
    }
  }

  bool is_fixed(Value x) const { return preparable_.is_fixed(merged::unbroadcast(x)); }

  static int64_t count(const Node& node) { return node.types[0].element_count().constant(); }

  Sources sources_of(const Node& node) const {
    if (is_stored(node)) {
      return is_float(node.types[0].dtype) ? Sources{&node, count(node)} : Sources{};
    }
    Sources all;
    for (const Value operand : node.operands) {
      const Sources& own = sources_[operand.node->id];
      if (own.largest == nullptr) continue;
      if (all.largest == nullptr || count(*own.largest) > count(*all.largest)) {
        all.largest = own.largest;
      }
      all.elements = std::min(all.elements + own.elements, count(node));
    }
    return all;
  }

  void consider(const Node& node, Layer::Kind kind, int weight_operand, bool nested) {
    const Value operand = node.operands[weight_operand];
    // Only the batch of a matrix product may repeat a weight.
    const Value weight = kind == Layer::Kind::matmul ? merged::unbroadcast(operand) : operand;
    if (!is_float(weight.dtype()) || !preparable_.is_fixed(weight) ||
        weight.size(-1) != operand.size(-1) || weight.size(-2) != operand.size(-2)) {
      return;
    }
    const Sources& sources = sources_[weight.node->id];
    if (sources.largest == nullptr || count(*weight.node) > sources.elements * kMostGrowth) return;
    layers_.push_back({.name = unused_name(name_from(node)),
                       .source = name_of_stored(*sources.largest),
                       .kind = kind,
                       .node = &node,
                       .weight_operand = weight_operand,
                       .is_nested = nested});
  }

  std::string unused_name(std::string name) {
    while (const int earlier = uses_of_names_[name]++) name += concat("#", earlier + 1);
    return name;
  }

  Preparable preparable_;
  std::vector<Sources> sources_;  // by node
  absl::flat_hash_map<std::string, int> uses_of_names_;
  std::vector<Layer> layers_;
};

}  // namespace

int64_t Layer::depth() const {
  return (kind == Kind::embedding ? weight().size(-1) : depth_of(*node)).constant();
}

int64_t Layer::columns() const {
  const int64_t groups = kind == Kind::convolution ? weight().size(0).constant() : 1;
  return groups * weight().size(weight_operand == 0 ? -2 : -1).constant();
}

std::vector<Layer> find_layers(const Graph& graph) { return LayerFinder(graph).layers(); }

}  // namespace tensmith
