#include "runtime/cuda/gpu.h"

#include <string.h>

#include "runtime/cuda/device_code.h"
#include "runtime/device.h"
#include "runtime/memory.h"

namespace tensmith::runtime::cuda {
namespace {

const ModelDescriptor& descriptor = tensmith_descriptor;

// A function must ask for more than this.
constexpr int64_t default_shared_bytes = 48 << 10;

Gpu* all_gpus;
Weights* all_weights;

template <class Item>
void unlink(Item*& list, const Item* item) {
  Item** link = &list;
  while (*link && *link != item) link = &(*link)->next;
  if (*link) *link = item->next;
}

// A handle need not be the number.
bool find_current_index(int count, int32_t& index, Outcome outcome) {
  index = 0;
  CUcontext context = nullptr;
  CUdevice current = 0;
  if (!outcome(driver.cuCtxGetCurrent, &context) || !context) return static_cast<bool>(outcome);
  outcome(driver.cuCtxGetDevice, &current);
  for (CUdevice device = 0; index < count && outcome(driver.cuDeviceGet, &device, index); ++index) {
    if (device == current) break;
  }
  return static_cast<bool>(outcome);
}

bool find_device(int32_t& index, CUdevice& device, Outcome outcome) {
  int count = 0;
  if (!open_driver(outcome) || !outcome(driver.cuDeviceGetCount, &count)) return false;
  if (count == 0) {
    outcome.fail(TENSMITH_NO_DEVICE) << "the CUDA driver finds no GPU";
  } else if (index == current_device && !find_current_index(count, index, outcome)) {
    return false;
  } else if (index < 0 || index >= count) {
    outcome.fail(TENSMITH_NO_DEVICE) << "there is no GPU number " << int64_t{index}
                                     << ": the CUDA driver finds " << int64_t{count};
  }
  return outcome(driver.cuDeviceGet, &device, index);
}

bool check_capability(const Gpu& gpu, Outcome outcome) {
  int major = 0;
  int minor = 0;
  const auto& ask = driver.cuDeviceGetAttribute;
  if (!outcome(ask, &major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, gpu.device) ||
      !outcome(ask, &minor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, gpu.device)) {
    return false;
  }
  const int64_t needed = code().capability;
  if (major * 10 + minor >= needed) return true;
  char name[128] = {};
  if (!outcome(driver.cuDeviceGetName, name, int{sizeof name - 1}, gpu.device)) return false;
  outcome.fail(TENSMITH_UNSUPPORTED_MACHINE)
      << "GPU " << int64_t{gpu.index} << " (" << name << ") is too old: it has compute capability "
      << int64_t{major} << '.' << int64_t{minor} << ", and this model was compiled for "
      << needed / 10 << '.' << needed % 10;
  return false;
}

// The last two are for a cubin whose format the driver does not know.
bool is_foreign_code(CUresult result) {
  return result == CUDA_ERROR_NO_BINARY_FOR_GPU || result == CUDA_ERROR_INVALID_IMAGE ||
         result == CUDA_ERROR_INVALID_SOURCE;
}

// NVRTC labels PTX with its own version, whatever the code uses, and a driver that is a minor
// version behind refuses the label. It still checks each instruction against an earlier one.
bool load_as_first_minor_version(CUmodule& module, const char* ptx) {
  const char* label = strstr(ptx, "\n.version ");
  const char* dot = label ? strchr(label + 2, '.') : nullptr;
  const size_t bytes = strlen(ptx) + 1;
  auto* copy = static_cast<char*>(dot ? malloc(bytes) : nullptr);
  if (!copy) return false;
  memcpy(copy, ptx, bytes);
  copy[dot + 1 - ptx] = '0';
  const bool is_loaded = driver.cuModuleLoadData.call(&module, copy) == CUDA_SUCCESS;
  free(copy);
  return is_loaded;
}

CUmodule load_module(const ModuleDescriptor& source, Outcome outcome) {
  const auto& load = driver.cuModuleLoadData;
  CUmodule module = nullptr;
  CUresult result = load.call(&module, source.cubin);
  if (is_foreign_code(result)) result = load.call(&module, source.ptx);
  if (result == CUDA_ERROR_UNSUPPORTED_PTX_VERSION &&
      load_as_first_minor_version(module, source.ptx)) {
    return module;
  }
  return outcome.check(load.name, result) ? module : nullptr;
}

void load_code(const Gpu& gpu, Outcome outcome) {
  for (int64_t i = 0; outcome && i < code().module_count; ++i) {
    gpu.modules[i] = load_module(code().modules[i], outcome);
  }
  for (int64_t i = 0; outcome && i < code().function_count; ++i) {
    const FunctionDescriptor& function = code().functions[i];
    outcome(driver.cuModuleGetFunction, &gpu.functions[i], gpu.modules[function.module],
            function.name);
    // Asked for even just below the limit, which counts a function's static memory too.
    if (function.shared_bytes <= default_shared_bytes / 2) continue;
    outcome(driver.cuFuncSetAttribute, gpu.functions[i],
            CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
            static_cast<int>(function.shared_bytes));
  }
}

void destroy(Gpu* gpu) {
  if (gpu->context) {
    quietly_within(gpu->context, [&] {
      for (int64_t i = 0; i < code().module_count; ++i) {
        if (gpu->modules[i]) driver.cuModuleUnload.call(gpu->modules[i]);
      }
    });
    driver.cuDevicePrimaryCtxRelease.call(gpu->device);
  }
  free_all(gpu->modules, gpu->functions, gpu);
}

Gpu* open_gpu(int32_t index, CUdevice device, Outcome outcome) {
  auto* gpu = zeroed<Gpu>(1);
  if (!gpu) {
    outcome.out_of_host_memory(sizeof(Gpu));
    return nullptr;
  }
  *gpu = {.next = all_gpus,
          .index = index,
          .device = device,
          .modules = zeroed<CUmodule>(code().module_count),
          .functions = zeroed<CUfunction>(code().function_count)};
  if (!gpu->modules || !gpu->functions) outcome.out_of_host_memory(sizeof(Gpu));
  CUcontext context = nullptr;
  if (check_capability(*gpu, outcome) &&
      outcome(driver.cuDevicePrimaryCtxRetain, &context, device)) {
    gpu->context = context;
    within(context, outcome, [&] { load_code(*gpu, outcome); });
  }
  if (outcome) return all_gpus = gpu;
  destroy(gpu);
  return nullptr;
}

int64_t room_for(const StoredDescriptor& stored) {
  if (stored.offset < 0) return 0;
  return round_up(stored.bytes > 0 ? stored.bytes : 1, device_alignment);
}

// A parameter that came without data has a place in the weights, but no room.
bool has_contents(const Model& model, int64_t position) {
  const StoredDescriptor& stored = descriptor.stored[position];
  const bool is_replaced = model.replacements && model.replacements[position];
  return stored.bytes > 0 && (is_replaced || stored.offset + stored.bytes <= code().weight_bytes);
}

void upload(Weights& weights, Outcome outcome) {
  int64_t bytes = 0;
  for (int64_t i = 0; i < descriptor.stored_count; ++i) bytes += room_for(descriptor.stored[i]);
  char* next = weights.data = allocate_on_device(bytes, outcome);
  for (int64_t i = 0; outcome && i < descriptor.stored_count; ++i) {
    const StoredDescriptor& stored = descriptor.stored[i];
    if (stored.offset < 0) continue;
    if (has_contents(*weights.model, i)) {
      outcome(driver.cuMemcpyHtoDAsync, on_device(next), stored_address(*weights.model, i),
              stored.bytes, nullptr);
    }
    weights.stored[i] = next;
    next += room_for(stored);
  }
  if (!weights.data) return;
  outcome.check(driver.cuStreamSynchronize.name, driver.cuStreamSynchronize.call(nullptr));
}

void destroy(Weights* weights) {
  free_on_device(weights->data);
  free_all(weights->stored, weights);
}

void download_span(const TensmithTensor& from, void* dense, Outcome outcome) {
  const Span span = span_of(from);
  const auto bytes = static_cast<int64_t>(span.end - span.begin);
  auto* copy = static_cast<char*>(is_dense(from) ? dense : allocate(bytes));
  if (!copy) outcome.out_of_host_memory(bytes);
  // Nothing says which stream has written the tensor.
  outcome(driver.cuCtxSynchronize);
  outcome(driver.cuMemcpyDtoHAsync, copy, span.begin, bytes, nullptr);
  outcome(driver.cuStreamSynchronize, nullptr);
  if (copy == dense) return;
  if (outcome) {
    TensmithTensor on_host = from;
    on_host.data = copy + (on_device(from.data) - span.begin);
    copy_to_dense(on_host, dense);
  }
  release(copy, bytes);
}

}  // namespace

Gpu* acquire_gpu(int32_t index, Outcome outcome) {
  if (refuse_if_forked(outcome)) return nullptr;
  const Lock lock;
  CUdevice device = 0;
  if (!find_device(index, device, outcome)) return nullptr;
  Gpu* gpu = all_gpus;
  while (gpu && gpu->index != index) gpu = gpu->next;
  if (!gpu) gpu = open_gpu(index, device, outcome);
  if (gpu) ++gpu->users;
  return gpu;
}

void release_gpu(Gpu* gpu) {
  const Lock lock;
  if (--gpu->users > 0) return;
  unlink(all_gpus, gpu);
  destroy(gpu);
}

Weights* acquire_weights(const Gpu& gpu, const Model& model, Outcome outcome) {
  const Lock lock;
  for (Weights* known = all_weights; known; known = known->next) {
    if (known->gpu != &gpu || known->model != &model) continue;
    ++known->users;
    return known;
  }
  auto* weights = zeroed<Weights>(1);
  auto* stored = zeroed<void*>(descriptor.stored_count);
  if (!weights || !stored) {
    free_all(weights, stored);
    outcome.out_of_host_memory(sizeof(Weights));
    return nullptr;
  }
  *weights = {.next = all_weights, .users = 1, .model = &model, .gpu = &gpu, .stored = stored};
  upload(*weights, outcome);
  if (outcome) return all_weights = weights;
  destroy(weights);
  return nullptr;
}

void release_weights(Weights* weights) {
  const Lock lock;
  if (--weights->users > 0) return;
  unlink(all_weights, weights);
  quietly_within(weights->gpu->context, [&] { free_on_device(weights->data); });
  free_all(weights->stored, weights);
}

char* allocate_on_device(int64_t bytes, Outcome outcome) {
  if (!outcome) return nullptr;
  CUdeviceptr address = 0;
  const CUresult result = driver.cuMemAlloc.call(&address, bytes > 0 ? bytes : 1);
  if (result == CUDA_ERROR_OUT_OF_MEMORY) {
    outcome.fail(TENSMITH_OUT_OF_MEMORY)
        << "the GPU is out of memory: cuMemAlloc cannot allocate " << bytes << " bytes";
  }
  if (!outcome.check(driver.cuMemAlloc.name, result)) return nullptr;
  return reinterpret_cast<char*>(address);  // NOLINT(performance-no-int-to-ptr)
}

void free_on_device(const void* data) {
  if (data) driver.cuMemFree.call(on_device(data));
}

bool check_place(const TensmithTensor& tensor, int32_t index, const char* role, const char* name,
                 Outcome outcome) {
  const auto refuse = [&] {
    Failure failure = outcome.fail(TENSMITH_INVALID_ARGUMENT);
    return name ? failure << role << " '" << name << "' " : failure << role << ' ';
  };
  const auto refuse_gpu = [&](int64_t other) {
    refuse() << "is on GPU " << other << ", but is needed on GPU " << int64_t{index};
    return false;
  };
  const bool claims_gpu = tensor.device != TENSMITH_DEVICE_CPU;
  if (claims_gpu && tensor.device_index != index) return refuse_gpu(tensor.device_index);
  if (dense_bytes(tensor) == 0) return true;

  // An address that the driver does not know leaves zeros.
  unsigned type = 0;
  unsigned is_managed = 0;
  int ordinal = 0;
  int attributes[] = {CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_IS_MANAGED,
                      CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL};
  void* answers[] = {&type, &is_managed, &ordinal};
  if (!outcome(driver.cuPointerGetAttributes, 3, attributes, answers, on_device(tensor.data))) {
    return false;
  }
  if (is_managed != 0) return true;
  if ((type == CU_MEMORYTYPE_DEVICE) == claims_gpu) {
    return !claims_gpu || ordinal == index || refuse_gpu(ordinal);
  }
  refuse() << (claims_gpu ? "should be on a GPU, but its address is not in a GPU's memory"
                          : "has the CPU as its device, but its address is in a GPU's memory");
  return false;
}

TensmithStatus download_parameter(const TensmithTensor& from, const char* name, void* dense,
                                  TensmithError* error) {
  if (from.device == TENSMITH_DEVICE_CPU || dense_bytes(from) == 0) {
    copy_to_dense(from, dense);
    return TENSMITH_OK;
  }
  TensmithStatus status = TENSMITH_OK;
  const Outcome outcome(status, error);
  if (refuse_if_forked(outcome)) return status;
  int32_t index = from.device_index;
  CUdevice device = 0;
  if (const Lock lock; !find_device(index, device, outcome)) return status;
  CUcontext context = nullptr;
  if (!outcome(driver.cuDevicePrimaryCtxRetain, &context, device)) return status;
  within(context, outcome, [&] {
    if (check_place(from, index, "parameter", name, outcome)) download_span(from, dense, outcome);
  });
  driver.cuDevicePrimaryCtxRelease.call(device);
  return status;
}

}  // namespace tensmith::runtime::cuda
