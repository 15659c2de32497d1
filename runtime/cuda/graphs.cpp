#include "runtime/cuda/graphs.h"

#include <string.h>

#include "runtime/cuda/device_code.h"
#include "runtime/memory.h"

namespace tensmith::runtime::cuda {
namespace {

// Launching a graph costs about as much as launching two or three kernels.
constexpr int64_t shortest_graph = 4;
// Bounds the search. Branches, sizes of 0 and the lengths of loops vary a model's runs.
constexpr int64_t most_graphs = 256;
// The driver keeps kilobytes for each node, on the GPU too.
constexpr int64_t most_nodes = 1 << 14;

bool have_same_shape(const Launch& a, const Launch& b) {
  return a.step == b.step && a.function == b.function && a.lane == b.lane &&
         a.opens_group == b.opens_group;
}

uint64_t hash_of(Run run) {
  constexpr uint64_t odd = 0x9e3779b97f4a7c15;
  uint64_t hash = run.count;
  for (int64_t i = 0; i < run.count; ++i) {
    const Launch& launch = run.launches[i];
    hash = (hash ^ hash >> 32) * odd + reinterpret_cast<uintptr_t>(launch.step);
    hash = hash * odd + (launch.function * lane_count + launch.lane) * 2 +
           (launch.opens_group ? 1 : 0);
  }
  return hash;
}

// A node follows the last one of its lane, or if it is the first, those of the group before.
class Lanes {
 public:
  void open_group() {
    earlier_count_ = 0;
    for (CUgraphNode& node : last_) {
      if (node) earlier_[earlier_count_++] = node;
      node = nullptr;
    }
  }

  bool add(CUgraph graph, int32_t lane, const CUDA_KERNEL_NODE_PARAMS_v2& parameters,
           CUgraphNode& node, Outcome outcome) {
    const size_t count = last_[lane] ? 1 : earlier_count_;
    const CUgraphNode* before = last_[lane] ? &last_[lane] : earlier_;
    outcome(driver.cuGraphAddKernelNode, &node, graph, count > 0 ? before : nullptr, count,
            &parameters);
    last_[lane] = node;
    return static_cast<bool>(outcome);
  }

 private:
  CUgraphNode last_[lane_count] = {};
  CUgraphNode earlier_[lane_count] = {};
  size_t earlier_count_ = 0;
};

}  // namespace

// The driver lets a graph that is still running finish.
void Graphs::Graph::destroy() {
  if (executable) driver.cuGraphExecDestroy.call(executable);
  if (source) driver.cuGraphDestroy.call(source);
  release();
}

void Graphs::Graph::release() {
  free_all(nodes, launches, words);
  *this = {hash, last_use};
}

bool Graphs::launch(const Gpu& gpu, Run run, CUstream stream, Outcome outcome) {
  if (run.count < shortest_graph) return launch_directly(gpu, run, stream, outcome);
  const uint64_t hash = hash_of(run);
  Graph* graph = find(hash, run);
  if (!graph) {
    remember(hash);
    return launch_directly(gpu, run, stream, outcome);
  }
  graph->last_use = ++uses_;
  if (!graph->executable && node_count() + run.count > most_nodes) {
    return launch_directly(gpu, run, stream, outcome);
  }
  TensmithStatus status = TENSMITH_OK;
  TensmithError error;
  if (graph->executable ? update(*graph, gpu, run, {status, &error})
                        : build(*graph, gpu, run, {status, &error})) {
    return outcome(driver.cuGraphLaunch, graph->executable, stream);
  }
  graph->destroy();
  // A graph only saves time, so a lack of memory for one fails no call.
  if (status == TENSMITH_OUT_OF_MEMORY) return launch_directly(gpu, run, stream, outcome);
  outcome.fail(status) << error.message;
  return false;
}

bool Graphs::launch_directly(const Gpu& gpu, Run run, CUstream stream, Outcome outcome) {
  for (int64_t i = 0; outcome && i < run.count; ++i) {
    CUDA_KERNEL_NODE_PARAMS_v2 node = {};
    if (!describe(gpu, run.launches[i], run.words, node, outcome)) break;
    outcome(driver.cuLaunchKernel, node.func, node.gridDimX, 1, 1, node.blockDimX, 1, 1,
            node.sharedMemBytes, stream, node.kernelParams, nullptr);
  }
  return static_cast<bool>(outcome);
}

void Graphs::destroy_graphs() {
  for (Graph& graph : graphs_) graph.destroy();
}

void Graphs::release() {
  for (Graph& graph : graphs_) graph.release();
  graphs_.release();
  pointers_.release();
}

int64_t Graphs::node_count() const {
  int64_t count = 0;
  for (const Graph& graph : graphs_) count += graph.count;
  return count;
}

Graphs::Graph* Graphs::find(uint64_t hash, Run run) {
  for (Graph& graph : graphs_) {
    if (graph.hash != hash) continue;
    if (!graph.executable) return &graph;
    bool is_same = graph.count == run.count;
    for (int64_t i = 0; is_same && i < run.count; ++i) {
      is_same = have_same_shape(graph.launches[i], run.launches[i]);
    }
    if (is_same) return &graph;
  }
  return nullptr;
}

// Without memory for it, the run just stays direct.
void Graphs::remember(uint64_t hash) {
  Graph* place = nullptr;
  if (graphs_.count < most_graphs) {
    place = graphs_.extend(1);
  } else {
    place = graphs_.begin();
    for (Graph& graph : graphs_) {
      if (graph.last_use < place->last_use) place = &graph;
    }
    place->destroy();
  }
  if (place) *place = {hash, ++uses_};
}

// The driver copies the arguments when it is given the node.
bool Graphs::describe(const Gpu& gpu, const Launch& launch, const int64_t* words,
                      CUDA_KERNEL_NODE_PARAMS_v2& node, Outcome outcome) {
  pointers_.count = 0;
  void** pointers = pointers_.extend(launch.word_count);
  if (!pointers) return outcome.out_of_host_memory(launch.word_count * int64_t{sizeof(void*)});
  for (int64_t i = 0; i < launch.word_count; ++i) {
    pointers[i] = const_cast<int64_t*>(words + launch.first_word + i);
  }
  const FunctionDescriptor& function = code().functions[launch.function];
  node = {.func = gpu.functions[launch.function],
          .gridDimX = launch.blocks,
          .gridDimY = 1,
          .gridDimZ = 1,
          .blockDimX = static_cast<unsigned>(function.threads),
          .blockDimY = 1,
          .blockDimZ = 1,
          .sharedMemBytes = static_cast<unsigned>(function.shared_bytes),
          .kernelParams = pointers};
  return true;
}

bool Graphs::build(Graph& graph, const Gpu& gpu, Run run, Outcome outcome) {
  int64_t word_count = 0;
  for (int64_t i = 0; i < run.count; ++i) word_count += run.launches[i].word_count;
  graph.count = run.count;
  graph.nodes = zeroed<CUgraphNode>(run.count);
  graph.launches = zeroed<Launch>(run.count);
  graph.words = zeroed<int64_t>(word_count);
  if (!graph.nodes || !graph.launches || !graph.words) {
    return outcome.out_of_host_memory(word_count * int64_t{sizeof(int64_t)});
  }
  CUgraph source = nullptr;
  if (!outcome(driver.cuGraphCreate, &source, 0)) return false;
  graph.source = source;

  Lanes lanes;
  for (int64_t i = 0, next_word = 0; i < run.count; next_word += run.launches[i++].word_count) {
    Launch& launch = graph.launches[i] = run.launches[i];
    memcpy(graph.words + next_word, run.words + launch.first_word,
           launch.word_count * sizeof(int64_t));
    launch.first_word = next_word;
    if (launch.opens_group) lanes.open_group();
    CUDA_KERNEL_NODE_PARAMS_v2 node = {};
    if (!describe(gpu, launch, graph.words, node, outcome) ||
        !lanes.add(source, launch.lane, node, graph.nodes[i], outcome)) {
      return false;
    }
  }
  CUgraphExec executable = nullptr;
  if (outcome(driver.cuGraphInstantiate, &executable, source, 0)) graph.executable = executable;
  return static_cast<bool>(outcome);
}

// Launches of the graph that are under way keep the arguments that they had.
bool Graphs::update(const Graph& graph, const Gpu& gpu, Run run, Outcome outcome) {
  for (int64_t i = 0; i < run.count; ++i) {
    Launch& kept = graph.launches[i];
    const int64_t* words = run.words + run.launches[i].first_word;
    const size_t bytes = kept.word_count * sizeof(int64_t);
    if (kept.blocks == run.launches[i].blocks &&
        memcmp(graph.words + kept.first_word, words, bytes) == 0) {
      continue;
    }
    kept.blocks = run.launches[i].blocks;
    memcpy(graph.words + kept.first_word, words, bytes);
    CUDA_KERNEL_NODE_PARAMS_v2 node = {};
    if (!describe(gpu, kept, graph.words, node, outcome) ||
        !outcome(driver.cuGraphExecKernelNodeSetParams, graph.executable, graph.nodes[i], &node)) {
      return false;
    }
  }
  return true;
}

}  // namespace tensmith::runtime::cuda
