// Gives runs of launches to the driver. A run that comes again becomes a CUDA graph, which costs
// the host one call and the GPU shorter gaps; from then on only the nodes that differ are updated.
#pragma once

#include "runtime/cuda/gpu.h"
#include "runtime/list.h"

namespace tensmith::runtime::cuda {

// Launches of one group that differ in their lane may run at the same time.
inline constexpr int32_t lane_count = 8;

struct Launch {
  // These four decide the shape of a graph.
  const void* step;  // keeps apart the equal runs of a model's layers, whose arguments differ
  int32_t function;
  int32_t lane;
  bool opens_group;

  uint32_t blocks;
  int64_t first_word;  // of its arguments
  int64_t word_count;
};

struct Run {
  const Launch* launches;
  int64_t count;
  const int64_t* words;
};

// All zeros is empty.
class Graphs {
 public:
  bool launch(const Gpu& gpu, Run run, CUstream stream, Outcome outcome);
  bool launch_directly(const Gpu& gpu, Run run, CUstream stream, Outcome outcome);

  // The first needs the context.
  void destroy_graphs();
  void release();

 private:
  struct Graph {
    uint64_t hash;
    int64_t last_use;
    // The rest is null until the run's second time. The nodes belong to `source`.
    CUgraph source;
    CUgraphExec executable;
    int64_t count;
    CUgraphNode* nodes;
    Launch* launches;  // as the executable graph has them, like the next
    int64_t* words;

    void destroy();
    void release();
  };

  int64_t node_count() const;
  Graph* find(uint64_t hash, Run run);
  void remember(uint64_t hash);
  bool describe(const Gpu& gpu, const Launch& launch, const int64_t* words,
                CUDA_KERNEL_NODE_PARAMS_v2& node, Outcome outcome);
  bool build(Graph& graph, const Gpu& gpu, Run run, Outcome outcome);
  bool update(const Graph& graph, const Gpu& gpu, Run run, Outcome outcome);

  List<Graph> graphs_;
  List<void*> pointers_;  // to the arguments of one launch
  int64_t uses_;
};

}  // namespace tensmith::runtime::cuda
