#include "tools/gpu.h"

#include <dlfcn.h>

#include <algorithm>
#include <cstdlib>

#include "ir/error.h"

namespace tensmith::tools {
namespace {

using namespace runtime::cuda;

template <class... Parameters>
struct Call {
  const char* symbol;

  // A model that has an instance has found every symbol.
  CUresult unchecked(void* driver, Parameters... operands) const {
    return reinterpret_cast<CUresult (*)(Parameters...)>(dlsym(driver, symbol))(operands...);
  }
  void operator()(void* driver, Parameters... operands) const {
    const CUresult result = unchecked(driver, operands...);
    if (result == CUDA_ERROR_OUT_OF_MEMORY) fail("the GPU is out of memory for the inputs");
    if (result != CUDA_SUCCESS) fail(symbol, " failed with CUDA error ", result);
  }
};

#define TENSMITH_CALL(name, symbol, ...) [[maybe_unused]] constexpr Call<__VA_ARGS__> name{#symbol};
TENSMITH_CUDA_CALLS(TENSMITH_CALL)
#undef TENSMITH_CALL

void* loaded_driver() {
  const char* path = std::getenv("TENSMITH_CUDA_DRIVER");
  void* driver =
      dlopen(path != nullptr && *path != '\0' ? path : "libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
  if (driver == nullptr) bug("the model has not loaded the CUDA driver");
  return driver;
}

}  // namespace

Gpu::Gpu() : driver_(loaded_driver()) {
  CUcontext context = nullptr;
  cuDeviceGet(driver_, &device_, 0);
  cuDevicePrimaryCtxRetain(driver_, &context, device_);
  cuCtxPushCurrent(driver_, context);
}

Gpu::~Gpu() {
  cuCtxSynchronize.unchecked(driver_);
  for (const CUdeviceptr block : blocks_) cuMemFree.unchecked(driver_, block);
  CUcontext context = nullptr;
  cuCtxPopCurrent.unchecked(driver_, &context);
  cuDevicePrimaryCtxRelease.unchecked(driver_, device_);
}

void* Gpu::allocate(size_t bytes) {
  CUdeviceptr block = 0;
  cuMemAlloc(driver_, &block, std::max<size_t>(bytes, 1));
  blocks_.push_back(block);
  return reinterpret_cast<void*>(block);  // NOLINT(performance-no-int-to-ptr)
}

void Gpu::upload(void* to, std::span<const std::byte> from) const {
  if (from.empty()) return;
  cuMemcpyHtoDAsync(driver_, reinterpret_cast<CUdeviceptr>(to), from.data(), from.size(), nullptr);
  wait();
}

void Gpu::wait() const { cuCtxSynchronize(driver_); }

}  // namespace tensmith::tools
