// Launches of kernels, on a stream or as nodes of a graph.
#pragma once

#include "cuda/driver/streams.h"

namespace tensmith::stand_in {

// CUDA_KERNEL_NODE_PARAMS_v2.
struct LaunchRequest {
  Handle function;
  unsigned grid[3], block[3];
  unsigned shared_bytes;
  void** parameters;
  void** extra;
  Handle kernel;   // these two count only
  Handle context;  // where `function` is null
};

// Checks the request against the device's limits, and copies the parameters.
Action launch_action(const LaunchRequest& request);

}  // namespace tensmith::stand_in
