// Graphs. Nodes that do not depend on each other run in another order at each launch.
#include <algorithm>

#include "cuda/driver/launches.h"

namespace tensmith::stand_in {
namespace {

struct NodeName : Object {
  static constexpr const char* kName = "graph node";
  Handle graph = 0;
  size_t index = 0;
};

struct ExecutableGraph : Object {
  static constexpr const char* kName = "executable graph";
  Handle source = 0;
  std::vector<Graph::Node> nodes;
  std::shared_ptr<Work> last_launch;
};

size_t index_in(Handle graph, Handle node) {
  const auto name = object<NodeName>(node);
  require(name->graph == graph, INVALID_VALUE, "the node belongs to another graph");
  return name->index;
}

Handle add_node(Handle handle, const Handle* dependencies, size_t size, Action action) {
  const auto graph = object<Graph>(handle);
  Graph::Node node{std::move(action)};
  for (size_t i = 0; i < size; ++i) {
    const size_t index = index_in(handle, (&given(dependencies))[i]);
    require(std::ranges::count(node.after, index) == 0, INVALID_VALUE, "a dependency is repeated");
    node.after.push_back(index);
  }
  auto name = std::make_shared<NodeName>();
  name->implicit = true;
  name->graph = handle;
  name->index = graph->nodes.size();
  graph->nodes.push_back(std::move(node));
  return add_object(name);
}

void run_nodes(const std::vector<Graph::Node>& nodes) {
  std::vector<std::vector<size_t>> users(nodes.size());
  std::vector<size_t> waits(nodes.size()), ready;
  for (size_t i = 0; i < nodes.size(); ++i) {
    waits[i] = nodes[i].after.size();
    for (const size_t earlier : nodes[i].after) users[earlier].push_back(i);
    if (waits[i] == 0) ready.push_back(i);
  }
  while (!ready.empty()) {
    std::swap(ready[driver().random() % ready.size()], ready.back());
    const size_t next = ready.back();
    ready.pop_back();
    if (nodes[next].action) nodes[next].action();
    for (const size_t user : users[next]) {
      if (--waits[user] == 0) ready.push_back(user);
    }
  }
}

}  // namespace

extern "C" {

Result cuGraphCreate(Handle* graph, unsigned flags) {
  return serve(__func__, Needs::context, [&] {
    require(flags == 0, INVALID_VALUE, "the flags must be 0");
    given(graph) = add_object(std::make_shared<Graph>());
  });
}

Result cuGraphDestroy(Handle graph) {
  return serve(__func__, Needs::context, [&] {
    destroy<Graph>(graph);
    std::erase_if(driver().objects, [&](const auto& entry) {
      const auto* name = dynamic_cast<const NodeName*>(entry.second.get());
      return name != nullptr && name->graph == graph;
    });
  });
}

Result cuGraphAddKernelNode_v2(Handle* node, Handle graph, const Handle* dependencies, size_t size,
                               const LaunchRequest* request) {
  return serve(__func__, Needs::context, [&] {
    given(node) = add_node(graph, dependencies, size, launch_action(given(request)));
  });
}

Result cuGraphInstantiateWithFlags(Handle* handle, Handle graph, unsigned long long flags) {
  return serve(__func__, Needs::context, [&] {
    require(flags == 0, INVALID_VALUE, "the stand-in takes no flags");
    auto executable = std::make_shared<ExecutableGraph>();
    executable->source = graph;
    executable->nodes = local_object<Graph>(graph)->nodes;
    given(handle) = add_object(executable);
    count("graph_instantiations");
  });
}

Result cuGraphExecDestroy(Handle executable) {
  return serve(__func__, Needs::context, [&] { destroy<ExecutableGraph>(executable); });
}

Result cuGraphExecKernelNodeSetParams_v2(Handle handle, Handle node, const LaunchRequest* request) {
  return serve(__func__, Needs::context, [&] {
    const auto executable = local_object<ExecutableGraph>(handle);
    const size_t index = index_in(executable->source, node);
    require(index < executable->nodes.size(), INVALID_VALUE, "the node is newer than the instance");
    executable->nodes[index].action = launch_action(given(request));
    count("node_updates");
  });
}

Result cuGraphLaunch(Handle handle, Handle stream) {
  return serve(__func__, Needs::context, [&] {
    const auto executable = local_object<ExecutableGraph>(handle);
    require_no_capture(*stream_of(stream));
    executable->last_launch =
        enqueue(stream, [nodes = executable->nodes] { run_nodes(nodes); }, executable->last_launch);
    count("graph_launches");
  });
}

}  // extern "C"
}  // namespace tensmith::stand_in
