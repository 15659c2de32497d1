#include "frontend/onnx/node_order.h"

#include <absl/container/flat_hash_map.h>

#include <algorithm>
#include <span>

#include "frontend/onnx/names.h"

namespace tensmith::onnx {
namespace {

using UseVisitor = absl::FunctionRef<void(const std::string&)>;

constexpr size_t kMaxNodesNamedInCycle = 8;

void for_each_use(const ::onnx::NodeProto& node, UseVisitor visit);

void for_each_capture(const ::onnx::GraphProto& graph, UseVisitor visit) {
  Names own;
  for (const auto& input : graph.input()) own.insert(input.name());
  for (const auto& tensor : graph.initializer()) own.insert(tensor.name());
  for (const auto& tensor : graph.sparse_initializer()) own.insert(tensor.values().name());
  for (const auto& node : graph.node()) own.insert(node.output().begin(), node.output().end());
  const auto visit_outer = [&](const std::string& name) {
    if (!own.contains(name)) visit(name);
  };
  for (const auto& node : graph.node()) for_each_use(node, visit_outer);
  for (const auto& output : graph.output()) visit_outer(output.name());
}

void for_each_use(const ::onnx::NodeProto& node, UseVisitor visit) {
  for (const std::string& input : node.input()) {
    if (!input.empty()) visit(input);
  }
  for (const auto& attribute : node.attribute()) {
    if (attribute.has_g()) for_each_capture(attribute.g(), visit);
  }
}

// For each node, the positions of those that it needs.
std::vector<std::vector<int>> producers_needed(
    const Nodes& nodes, absl::FunctionRef<bool(const std::string&)> is_visible) {
  absl::flat_hash_map<std::string, int> producers;
  for (int i = 0; i < nodes.size(); ++i) {
    for (const std::string& output : nodes[i].output()) producers.emplace(output, i);
  }
  std::vector<std::vector<int>> needed(nodes.size());
  for (int i = 0; i < nodes.size(); ++i) {
    for_each_use(nodes[i], [&](const std::string& name) {
      const auto producer = producers.find(name);
      if (producer == producers.end() || (producer->second >= i && is_visible(name))) return;
      needed[i].push_back(producer->second);
    });
  }
  return needed;
}

[[noreturn]] void refuse_cycle(const Nodes& nodes, std::span<const int> cycle) {
  std::string text;
  for (const int node : cycle.first(std::min(cycle.size(), kMaxNodesNamedInCycle))) {
    text += concat("node '", name_of(nodes[node]), "', which needs ");
  }
  if (cycle.size() > kMaxNodesNamedInCycle) {
    text += concat("by way of ", cycle.size() - kMaxNodesNamedInCycle, " more ");
  }
  fail("the nodes form a cycle: ", text, "node '", name_of(nodes[cycle.front()]), "'");
}

}  // namespace

std::vector<const ::onnx::NodeProto*> in_dependency_order(
    const Nodes& nodes, absl::FunctionRef<bool(const std::string&)> is_visible) {
  enum class Mark : uint8_t { unseen, on_path, placed };
  std::vector<std::vector<int>> needed = producers_needed(nodes, is_visible);
  std::vector<Mark> marks(nodes.size());
  std::vector<const ::onnx::NodeProto*> order;
  std::vector<int> path;  // a chain of nodes can be longer than the stack allows
  const auto enter = [&](int node) {
    if (marks[node] == Mark::on_path) {
      refuse_cycle(nodes, {std::ranges::find(path, node), path.end()});
    }
    if (marks[node] == Mark::placed) return;
    marks[node] = Mark::on_path;
    path.push_back(node);
  };
  for (int first = 0; first < nodes.size(); ++first) {
    enter(first);
    while (!path.empty()) {
      const int node = path.back();
      if (needed[node].empty()) {
        marks[node] = Mark::placed;
        order.push_back(&nodes[node]);
        path.pop_back();
      } else {
        enter(needed[node].back());
        needed[node].pop_back();
      }
    }
  }
  return order;
}

}  // namespace tensmith::onnx
