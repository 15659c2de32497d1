// An instance: a model's state, and the memory that its calls reuse.
#pragma once

#include "runtime/binding.h"
#include "runtime/call.h"
#include "runtime/tensor.h"

namespace tensmith::runtime {

namespace cuda {
struct Residence;
}

struct InputSlot {
  bool is_given;          // or else it is state or a default
  TensmithTensor tensor;  // the caller's, with `sizes` below: an output may overwrite the original
  int64_t* sizes;
  Span span;  // empty for state
  Block copy;
};

struct OutputSlot {
  // The second block serves when an input lies in the first, as a cache that is fed back does.
  Block blocks[2];
  int64_t* sizes;
  Span span;   // of the caller's tensor; empty when the library provides the output
  void* data;  // where this call computes it
};

// The arrays are sized for the largest entry point.
struct Instance : TensmithInstance {
  Binding* binding;  // atomic; null while a call has it
  Binding* taken_binding;
  void** stored;     // of that
  uint64_t* random;  // the state that holds the seed and the counter; null if nothing draws
  Temporaries temporaries;
  cuda::Residence* residence;  // null on the CPU
  int32_t device_index;

  char* state;  // all of it, in one block
  int64_t state_bytes;
  char** state_addresses;

  int64_t input_capacity;
  InputSlot* inputs;
  void** input_addresses;
  const int64_t** input_sizes;
  int64_t output_capacity;
  OutputSlot* outputs;
  int64_t* sizes;  // the slots' sizes
};

inline Instance& as_instance(TensmithInstance* instance) {
  return *static_cast<Instance*>(instance);
}

int64_t state_bytes(int64_t state);
int64_t state_named(const char* name);  // -1 if there is none

// Points `state_addresses` and `random` into a block of `state_bytes`.
void place_state(Instance& instance, char* block);

// The first takes `current_device` too.
TensmithStatus create_instance(const TensmithModel* model, int32_t device_index,
                               TensmithInstance** created, TensmithError* error);
TensmithStatus create_instance_on(const TensmithModel* model, int32_t device_index,
                                  TensmithInstance** created, TensmithError* error);
void destroy_instance(TensmithInstance* handle);

TensmithStatus read_state(TensmithInstance* handle, const char* name, TensmithTensor* value,
                          TensmithError* error);
TensmithStatus write_state(TensmithInstance* handle, const char* name, const TensmithTensor* value,
                           TensmithError* error);
void reset_state(TensmithInstance* handle);
void set_seed(TensmithInstance* handle, uint64_t seed, uint64_t counter);

}  // namespace tensmith::runtime
