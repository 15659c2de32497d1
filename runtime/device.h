// What the runtime leaves to runtime/cuda/ in a model for a GPU. An instance's `state`, `stored`,
// workspace and arena are then in the GPU's memory.
#pragma once

#include "runtime/generated_code.h"

namespace tensmith::runtime {

class Arguments;
struct Binding;
struct Call;
struct Instance;

inline constexpr int32_t current_device = -1;
inline constexpr int64_t device_alignment = 256;  // that of the driver's own allocations

struct Device {
  // Gives a new instance its GPU and its initial state. `detach` follows even a failure.
  TensmithStatus (*attach)(Instance& instance, int32_t index, TensmithError* error);
  void (*detach)(Instance& instance);

  // Points the binding at its model's weights on the GPU, and lets go of them once the instance's
  // work so far is done. Another thread may be in a call.
  TensmithStatus (*bind)(const Instance& instance, Binding& binding, TensmithError* error);
  void (*unbind)(const Instance& instance, const Binding& binding);

  // Sets the call's status.
  void (*run)(const Arguments& arguments, Call& call);

  // Both copy between a part of the state and a checked tensor, and return when that is done.
  TensmithStatus (*read_state)(const Instance& instance, const char* from, const TensmithTensor& to,
                               TensmithError* error);
  TensmithStatus (*write_state)(const Instance& instance, const TensmithTensor& from, char* to,
                                TensmithError* error);
  // From now on, the caller may read the state at any time.
  TensmithStatus (*expose_state)(const Instance& instance, TensmithError* error);
  void (*reset_state)(const Instance& instance);
  void (*set_seed)(const Instance& instance, uint64_t seed, uint64_t counter);

  // `copy_to_dense` for a parameter on any GPU.
  TensmithStatus (*download)(const TensmithTensor& from, const char* name, void* dense,
                             TensmithError* error);
};

// The kind of device that the model computes on.
inline int32_t model_device() {
  return tensmith_descriptor.device ? TENSMITH_DEVICE_CUDA : TENSMITH_DEVICE_CPU;
}

}  // namespace tensmith::runtime
