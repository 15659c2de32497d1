// What an instance has on its GPU.
#pragma once

#include "runtime/cuda/blas.h"
#include "runtime/instance.h"

namespace tensmith::runtime::cuda {

struct DeviceInput {
  Block copy;
  const void* verified;  // the last address that was found to be on the GPU, like those below
};

struct DeviceOutput {
  Block blocks[2];  // as in an `OutputSlot`, whose own are in host memory
  const void* verified;
  void* provided;                      // the data of an output that is left to the library
  const TensmithAllocator* allocator;  // that it came from, if any
};

struct Residence {
  Gpu* gpu;
  Queue queue;
  Blas blas;
  DeviceInput* inputs;
  DeviceOutput* outputs;
  const void* verified_workspace;
  Block staging;      // in host memory, for host steps and copies
  bool joins_next;    // of the last step
  bool is_committed;  // the call has begun the updates that it cannot undo

  // Neither a reset nor a seed can report a failure, so the state's next use tries again. A seed is
  // left to that use, and its stream, unless the caller can see the state.
  bool is_state_exposed;
  bool owes_reset;
  bool owes_seed;
  uint64_t seed[2];
};

// Does what the state is owed.
bool settle_state(const Instance& instance);

// Does the work with the instance's queue open on a stream. `outcome` tells how it went.
template <class Work>
void on_stream(const Instance& instance, CUstream stream, Outcome outcome, Work work) {
  if (refuse_if_forked(outcome)) return;
  Residence& residence = *instance.residence;
  within(residence.gpu->context, outcome, [&] {
    if (residence.queue.open(stream, outcome) && settle_state(instance)) work();
    residence.queue.close();
  });
}

}  // namespace tensmith::runtime::cuda
