// Devices and their primary contexts.
#include <cstdio>

#include "cuda/driver/streams.h"

namespace tensmith::stand_in {
namespace {

constexpr Handle kFirstContext = uint64_t{1} << 55;

void require_device(int device) {
  require(device >= 0 && device < setting("devices"), INVALID_DEVICE);
}

int device_of(Handle context) {
  const auto found = driver().contexts.find(static_cast<int>(context - kFirstContext));
  require(found != driver().contexts.end() && context == context_handle(found->first) &&
              found->second.references > 0,
          INVALID_CONTEXT, "the handle names no live context");
  return found->first;
}

int attribute_of(int attribute) {
  const int capability = setting("capability");
  switch (attribute) {
    case 1:
      return 1024;  // MAX_THREADS_PER_BLOCK
    case 5:
      return INT32_MAX;  // MAX_GRID_DIM_X
    case 8:
      return 48 << 10;  // MAX_SHARED_MEMORY_PER_BLOCK
    case 10:
      return 32;  // WARP_SIZE
    case 16:
      return capability >= 90 ? 132 : 108;  // MULTIPROCESSOR_COUNT
    case 19:                                // CAN_MAP_HOST_MEMORY
    case 41:
      return 1;  // UNIFIED_ADDRESSING
    case 75:
      return capability / 10;  // COMPUTE_CAPABILITY_MAJOR
    case 76:
      return capability % 10;  // COMPUTE_CAPABILITY_MINOR
    case 97:
      return most_shared_bytes(capability);  // MAX_SHARED_MEMORY_PER_BLOCK_OPTIN
    default:
      throw Refusal{INVALID_VALUE, text("the stand-in lacks attribute ", attribute)};
  }
}

void reset(int device) {
  Driver& state = driver();
  finish_device(device);
  std::erase_if(state.objects, [&](const auto& entry) { return entry.second->device == device; });
  std::erase_if(state.allocations, [&](const auto& entry) {
    return entry.second.device == device && state.memory.release(entry.second.address);
  });
  state.contexts[device].fault = SUCCESS;
}

}  // namespace

// Never destroyed, like the driver itself.
std::vector<int>& context_stack() {
  static auto* const stacks = new std::map<uint64_t, std::vector<int>>;
  return (*stacks)[thread_number()];
}

uint64_t thread_number() {
  static uint64_t threads = 0;
  thread_local const uint64_t number = ++threads;
  return number;
}

int current_device() {
  require(!context_stack().empty(), INVALID_CONTEXT, "the thread has no current context");
  return device_of(context_handle(context_stack().back()));
}

Handle context_handle(int device) { return kFirstContext + device; }

void require_no_fault(int device) {
  const Result fault = driver().contexts.at(device).fault;
  require(fault == SUCCESS, fault);
}

size_t most_shared_bytes(int capability) {
  if (capability < 80) return 64 << 10;
  if (capability == 80 || capability == 87) return 163 << 10;
  return capability >= 90 && capability < 120 ? 227 << 10 : 99 << 10;
}

extern "C" {

Result cuInit(unsigned flags) {
  return serve(__func__, Needs::nothing, [&] {
    require(flags == 0, INVALID_VALUE, "the flags must be 0");
    require(setting("devices") > 0, NO_DEVICE);
    driver().initialized = true;
  });
}

Result cuDriverGetVersion(int* version) {
  return serve(__func__, Needs::nothing, [&] { given(version) = setting("driver_version"); });
}

Result cuDeviceGetCount(int* devices) {
  return serve(__func__, Needs::initialization, [&] { given(devices) = setting("devices"); });
}

Result cuDeviceGet(int* device, int ordinal) {
  return serve(__func__, Needs::initialization, [&] {
    require_device(ordinal);
    given(device) = ordinal;
  });
}

Result cuDeviceGetName(char* name, int length, int device) {
  return serve(__func__, Needs::initialization, [&] {
    require_device(device);
    std::snprintf(&given(name), length, "Stand-in GPU");
  });
}

Result cuDeviceGetAttribute(int* value, int attribute, int device) {
  return serve(__func__, Needs::initialization, [&] {
    require_device(device);
    given(value) = attribute_of(attribute);
  });
}

Result cuDevicePrimaryCtxRetain(Handle* context, int device) {
  return serve(__func__, Needs::initialization, [&] {
    require_device(device);
    given(context) = context_handle(device);
    ++driver().contexts[device].references;
  });
}

Result cuDevicePrimaryCtxRelease_v2(int device) {
  return serve(__func__, Needs::initialization, [&] {
    if (--driver().contexts[device_of(context_handle(device))].references == 0) reset(device);
  });
}

// PyTorch calls this.
Result cuDevicePrimaryCtxGetState(int device, unsigned* flags, int* active) {
  return serve(__func__, Needs::initialization, [&] {
    require_device(device);
    given(flags) = 0;
    given(active) = driver().contexts[device].references > 0;
  });
}

Result cuCtxPushCurrent_v2(Handle context) {
  return serve(__func__, Needs::initialization,
               [&] { context_stack().push_back(device_of(context)); });
}

Result cuCtxPopCurrent_v2(Handle* context) {
  return serve(__func__, Needs::initialization, [&] {
    require(!context_stack().empty(), INVALID_CONTEXT, "the thread has no current context");
    if (context != nullptr) *context = context_handle(context_stack().back());
    context_stack().pop_back();
  });
}

Result cuCtxSetCurrent(Handle context) {
  return serve(__func__, Needs::initialization, [&] {
    const int device = context == 0 ? 0 : device_of(context);
    if (!context_stack().empty()) context_stack().pop_back();
    if (context != 0) context_stack().push_back(device);
  });
}

Result cuCtxGetCurrent(Handle* context) {
  return serve(__func__, Needs::initialization, [&] {
    given(context) = context_stack().empty() ? 0 : context_handle(context_stack().back());
  });
}

Result cuCtxGetDevice(int* device) {
  return serve(__func__, Needs::initialization, [&] {
    require(!context_stack().empty(), INVALID_CONTEXT);
    given(device) = current_device();
  });
}

Result cuCtxSynchronize() { return serve(__func__, Needs::context, synchronize_context); }

}  // extern "C"
}  // namespace tensmith::stand_in
