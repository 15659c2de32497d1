// What runtime/generated_code.h adds for a model on a GPU. The buffers of its entry points are all
// in the GPU's memory, dense, and aligned to 16 bytes.
#pragma once

#include "runtime/generated_code.h"

namespace tensmith::runtime::cuda {

struct ModuleDescriptor {
  const char* cubin;
  const char* ptx;
};

struct FunctionDescriptor {
  const char* name;
  int64_t module;
  int64_t threads;
  int64_t shared_bytes;
};

// The first functions of every model: see codegen/cuda/service_kernels.h.
enum Service : uint8_t { copy_service, strided_copy_service, runs_service, store_service };
inline constexpr int64_t strided_copy_rank = 6;

// What `ModelDescriptor::device_code` points to.
struct CodeDescriptor {
  int64_t capability;  // 80 for sm_80
  int64_t toolkit;     // the major version of the CUDA compiler
  int64_t weight_bytes;
  int64_t module_count;
  const ModuleDescriptor* modules;
  int64_t function_count;
  const FunctionDescriptor* functions;
  // The launches that check indices, in the order of their steps. Each has its own `fault`.
  int64_t site_count;
  const LaunchDescriptor* const* sites;
};

inline const CodeDescriptor& code() {
  return *static_cast<const CodeDescriptor*>(tensmith_descriptor.device_code);
}

// One step that runs a `KernelPlan`. Its functions are neighbours: the plan's own, and then those
// that follow cuBLAS.
struct PlanDescriptor {
  const LaunchDescriptor* launch;
  int64_t argument_count;  // the buffers, the symbols and the scratch memory
  int64_t first_function;
  int64_t own_functions;
  int64_t blas_functions;  // -1 if the plan does not offer cuBLAS
  int64_t site;            // -1 if it checks no index
  int64_t joins_next;
};

struct GridSizes {
  int64_t blocks;
  int64_t turns;
};

// A `BlasCall`.
struct BlasSizes {
  struct Matrix {
    int64_t argument;  // the position of the address that `byte_offset` counts from
    int64_t byte_offset;
    int64_t dtype;
    int64_t column_major;
    int64_t leading;
    int64_t batch_stride;
  };

  int64_t condition;
  int64_t batch, rows, columns, depth;
  int64_t allows_tf32;
  Matrix left, right, result;
};

// Those that return a number give 0 on success; the others give null after a failure.
extern "C" {

// What `ModelDescriptor::device` points to.
extern const Device tensmith_device_runtime;

// As their namesakes for the host.
void* tensmith_device_workspace(Frame* frame, int64_t bytes);
void* tensmith_device_arena(Frame* frame, int64_t block, int64_t bytes);
int64_t tensmith_device_hold(Frame* frame, int64_t block, float* handle, const float* earlier,
                             int64_t kept_bytes, const void* from, int64_t bytes);
void* tensmith_device_fetch(Frame* frame, const float* handle, int64_t bytes);
// The poll is not asked after this, since it could not be shown the old state.
int64_t tensmith_device_save(Frame* frame, char* tensor, int64_t tensor_bytes,
                             const int64_t* places, char* to, int64_t runs, int64_t length,
                             int64_t width);
// Fails if an index has been out of range.
int64_t tensmith_device_commit(Frame* frame);

int64_t tensmith_device_copy(Frame* frame, void* to, const void* from, int64_t bytes);
// Waits for a value of up to 8 bytes, and gives a copy that lasts until the next.
const void* tensmith_device_read(Frame* frame, const void* value, int64_t bytes);

// `words` holds the arguments, `GridSizes` for each function, and `BlasSizes` if there are any.
int64_t tensmith_device_launch(Frame* frame, const PlanDescriptor* plan, const int64_t* words,
                               int64_t flops, int64_t bytes);

// `tensmith_host_launch`, on copies of the buffers. The first `operands` of them are read and the
// others written. `arguments` is overwritten.
int64_t tensmith_device_host_step(Frame* frame, KernelFunction kernel, int64_t* arguments,
                                  int64_t tasks, int64_t scratch_bytes, int64_t cycles,
                                  const LaunchDescriptor* descriptor, int64_t flops, int64_t bytes,
                                  int64_t operands, int64_t buffers, const int64_t* buffer_bytes);
}

}  // namespace tensmith::runtime::cuda
