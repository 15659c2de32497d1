// The contract between generated code and the runtime that is linked with it. Both come from one
// build of the compiler, so nothing here is public. Every field is an int64 or a pointer.
#pragma once

#include "runtime/tensmith_model.h"

namespace tensmith::runtime {

// The part of a call's frame that host code reads.
struct Frame {
  void* const* inputs;                // dense, by position in the signature, state included
  const int64_t* const* input_sizes;  // likewise
  void* const* stored;                // by position in `ModelDescriptor::stored`
};

// Returns at once when one of the calls below fails; the runtime has the status and the message.
using HostFunction = void (*)(Frame* frame);
// `resumes` is 1 if the scratch memory is as other tasks of this launch left it, and else 0.
using KernelFunction = void (*)(const int64_t* arguments, int64_t begin, int64_t end, void* scratch,
                                int64_t* fault, int64_t resumes);

// What is read of a launch only for an observer or after a fault.
struct LaunchDescriptor {
  const char* kernel;
  int64_t node_count;
  const char* const* nodes;
  const char* const* fault_origins;  // by fault number, such as "node 'embed'" or ""
};

// A dtype in a `TensmithTensorInfo` is the compiler's `DType` plus 1.
struct InputDescriptor {
  TensmithTensorInfo info;
  int64_t state;  // a position in `ModelDescriptor::states`, or -1 when the caller passes it
  int64_t fallback = -1;  // an optional input's default, as a position in `ModelDescriptor::stored`
};

// An entry with optional inputs is a form of entry 0: it takes the inputs of the entry before it,
// and then more.
//
// Before `run`, the runtime checks counts, dtypes, ranks, constant sizes, devices and pointers, and
// that no size is negative. Host code solves for the size symbols and checks the other sizes.
struct EntryDescriptor {
  TensmithEntryInfo info;  // counts only what the caller passes and receives
  HostFunction run;
  int64_t signature_input_count;
  const InputDescriptor* inputs;      // the signature's, state included
  const TensmithTensorInfo* outputs;  // only those that are returned
  int64_t arena_blocks;
};

// Entry points share a state that has the same name.
struct StateDescriptor {
  TensmithTensorInfo info;
  int64_t offset;  // of its initial value in the weights; -1 for all zeros
};

struct StoredDescriptor {
  TensmithTensorInfo info;  // the name is null, and sizes may be, unless it is a parameter
  int64_t bytes;
  int64_t offset;  // in the weights, a multiple of 64; -1 when only preparations read it and the
                   // artifact has no copy
};

// `run` has no inputs and one output, number 0, which is the prepared tensor.
struct PreparationDescriptor {
  HostFunction run;
  int64_t result;  // a position in `ModelDescriptor::stored`, like the sources
  int64_t source_count;
  const int64_t* sources;
  int64_t arena_blocks;
};

struct Device;

struct ModelDescriptor {
  // What the code needs, in LLVM's names joined by commas: "x86-64-v3,avxvnni". The runtime itself
  // is compiled for the architecture's baseline.
  const char* features;
  const char* report;  // JSON
  const char* weights;
  int64_t entry_count;
  const EntryDescriptor* entries;
  int64_t state_count;
  const StateDescriptor* states;
  int64_t stored_count;
  const StoredDescriptor* stored;
  int64_t preparation_count;
  const PreparationDescriptor* preparations;
  // Both are null in a model for the CPU, so that its library holds none of the code for a GPU.
  const Device* device;
  const void* device_code;
};

// The name of the state that holds the seed and the counter, in a model that draws.
inline constexpr const char* random_state = "tensmith.random";

// In a message for `tensmith_host_fail`, stands for the next number.
inline constexpr char number_mark = '\x1f';

extern "C" {

// Generated code defines this, hidden.
extern const ModelDescriptor tensmith_descriptor;

// These three give memory that is aligned to 64 bytes (an output: to its element), or null after
// a failure, such as a negative size. Zero bytes succeed. The workspace is asked for once per call
// at most. An arena block may be asked for again, and then loses its contents.
void* tensmith_host_workspace(Frame* frame, int64_t bytes);
void* tensmith_host_arena(Frame* frame, int64_t block, int64_t bytes);
void* tensmith_host_output(Frame* frame, int64_t position_among_returned, const int64_t* sizes);

// The steps `Hold` and `Fetch` of ir/program.h. `earlier` may be null. After a failure, the first
// returns other than 0, and the second null.
int64_t tensmith_host_hold(Frame* frame, int64_t block, float* handle, const float* earlier,
                           int64_t kept_bytes, const void* from, int64_t bytes);
void* tensmith_host_fetch(Frame* frame, const float* handle, int64_t bytes);

// The step `Save`. The places and the length of a run count elements of `width` bytes.
int64_t tensmith_host_save(Frame* frame, char* tensor, int64_t tensor_bytes, const int64_t* places,
                           char* to, int64_t runs, int64_t length, int64_t width);

// Runs all tasks of a kernel, and returns 0 on success. `flops` and `bytes` are for an observer.
// With `joins_next`, the launch may wait, and run together with the next one.
int64_t tensmith_host_launch(Frame* frame, KernelFunction kernel, const int64_t* arguments,
                             int64_t tasks, int64_t scratch_bytes, int64_t cycles,
                             const LaunchDescriptor* descriptor, int64_t flops, int64_t bytes,
                             int64_t joins_next);

// Returns other than 0 if the host wants the call to stop. A launch asks too.
int64_t tensmith_host_poll(Frame* frame);
// Precedes an unsaved write to an input or to state, after which the call must not be stopped.
void tensmith_host_commit(Frame* frame);

// Fails the call with a `TensmithStatus`.
void tensmith_host_fail(Frame* frame, int64_t status, const char* message, const int64_t* numbers,
                        int64_t number_count);

// Exported for the compiler alone, which finds it with dlsym. Runs one preparation with the given
// address for each stored tensor: sources are read and the result is written, all aligned to their
// elements; other addresses may be null. It never touches `ModelDescriptor::weights`.
TensmithStatus tensmith_run_preparation(int64_t preparation, void* const* stored,
                                        TensmithError* error);
}

}  // namespace tensmith::runtime
