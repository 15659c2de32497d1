// What the instances on one GPU share: its primary context, the modules, and their models' weights.
// Each goes with its last user, so nothing is left to free when the library or the process ends.
#pragma once

#include "runtime/cuda/loader.h"
#include "runtime/model.h"
#include "runtime/tensor.h"

namespace tensmith::runtime::cuda {

inline CUdeviceptr on_device(const void* address) { return reinterpret_cast<uintptr_t>(address); }

struct Gpu {
  Gpu* next;
  int64_t users;
  int32_t index;
  CUdevice device;
  CUcontext context;
  CUmodule* modules;
  CUfunction* functions;  // as in the `CodeDescriptor`
};

struct Weights {
  Weights* next;
  int64_t users;
  const Model* model;  // its bindings keep it alive
  const Gpu* gpu;
  char* data;
  void** stored;  // as in a `Frame`
};

// Null after a failure. `index` may be `current_device`.
Gpu* acquire_gpu(int32_t index, Outcome outcome);
void release_gpu(Gpu* gpu);

// The first needs the GPU's context.
Weights* acquire_weights(const Gpu& gpu, const Model& model, Outcome outcome);
void release_weights(Weights* weights);

// Does the work in a context, and then gives the thread back its own. Meanwhile a stream that is
// being captured elsewhere forbids no allocation or wait.
template <class Work>
void within(CUcontext context, Outcome outcome, Work work) {
  if (!outcome(driver.cuCtxPushCurrent, context)) return;
  const auto& exchange = driver.cuThreadExchangeStreamCaptureMode;
  if (int mode = CU_STREAM_CAPTURE_MODE_RELAXED; outcome(exchange, &mode)) {
    work();
    outcome.check(exchange.name, exchange.call(&mode));
  }
  outcome.check(driver.cuCtxPopCurrent.name, driver.cuCtxPopCurrent.call(&context));
}

// The same, for freeing. It does nothing once the driver has shut down.
template <class Work>
void quietly_within(CUcontext context, Work work) {
  TensmithStatus ignored = TENSMITH_OK;
  within(context, {ignored, nullptr}, work);
}

// Null after a failure. Zero bytes succeed.
char* allocate_on_device(int64_t bytes, Outcome outcome);
void free_on_device(const void* data);

// Whether a tensor lies where it says: in host memory, or on GPU `index`. `role` is a word such as
// "input", and `name` may be null.
bool check_place(const TensmithTensor& tensor, int32_t index, const char* role, const char* name,
                 Outcome outcome);

// `Device::download`.
TensmithStatus download_parameter(const TensmithTensor& from, const char* name, void* dense,
                                  TensmithError* error);

}  // namespace tensmith::runtime::cuda
