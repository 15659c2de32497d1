// A stand-in for CUDA's runtime library, on top of the stand-in driver. With it in LD_PRELOAD,
// PyTorch's CUDA tensors, streams, events and caching allocator work. PyTorch's own kernels cannot
// run: to launch one is an error. What is not defined here reaches the real library, and fails
// there.
#include <cstddef>
#include <cstdint>
#include <utility>

using Handle = uint64_t;

// The runtime numbers its errors as the driver does.
extern "C" {
int cuInit(unsigned);
int cuDriverGetVersion(int*);
int cuGetErrorName(int, const char**);
int cuDeviceGetCount(int*);
int cuDeviceGetName(char*, int, int);
int cuDeviceGetAttribute(int*, int, int);
int cuDevicePrimaryCtxRetain(Handle*, int);
int cuCtxGetCurrent(Handle*);
int cuCtxSetCurrent(Handle);
int cuCtxGetDevice(int*);
int cuCtxSynchronize();
int cuMemAlloc_v2(void**, size_t);
int cuMemFree_v2(void*);
int cuMemGetInfo_v2(size_t*, size_t*);
int cuMemAllocHost_v2(void**, size_t);
int cuMemFreeHost(void*);
int cuMemcpyHtoDAsync_v2(void*, const void*, size_t, Handle);
int cuMemcpyDtoHAsync_v2(void*, const void*, size_t, Handle);
int cuMemcpyDtoDAsync_v2(void*, const void*, size_t, Handle);
int cuMemsetD8Async(void*, unsigned char, size_t, Handle);
int cuStreamCreate(Handle*, unsigned);
int cuStreamSynchronize(Handle);
int cuStreamQuery(Handle);
int cuStreamWaitEvent(Handle, Handle, unsigned);
int cuStreamIsCapturing(Handle, int*);
int cuEventCreate(Handle*, unsigned);
int cuEventDestroy_v2(Handle);
int cuEventRecord(Handle, Handle);
int cuEventSynchronize(Handle);
int cuEventQuery(Handle);
}

namespace {

constexpr int kNotReady = 600, kNotSupported = 801;
constexpr int kNoKernelImage = 209;

// The first fields of cudaDeviceProp in CUDA 13. PyTorch zeroes the rest.
struct Properties {
  char name[256];
  char uuid[16], luid[8];
  unsigned luid_mask;
  size_t memory_bytes, shared_bytes;
  int registers, warp_size;
  size_t pitch;
  int threads, block_sizes[3], grid_sizes[3];
  size_t constant_bytes;
  int major, minor;
  size_t texture_alignments[2];
  int multiprocessors;
};

thread_local int last_error = 0;

int noted(int result) {
  if (result != 0 && result != kNotReady) last_error = result;
  return result;
}

int select_device(int device) {
  Handle context = 0;
  if (const int result = cuInit(0)) return result;
  if (const int result = cuDevicePrimaryCtxRetain(&context, device)) return result;
  return cuCtxSetCurrent(context);
}

// Calls the driver in the thread's context, which starts as that of the first device.
template <class... Parameters, class... Arguments>
int forward(int (*function)(Parameters...), Arguments... arguments) {
  Handle context = 0;
  if (const int result = cuInit(0)) return noted(result);
  if (const int result = cuCtxGetCurrent(&context)) return noted(result);
  if (const int result = context == 0 ? select_device(0) : 0) return noted(result);
  return noted(function(arguments...));
}

}  // namespace

// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming): NVIDIA's names
extern "C" {

int cudaGetLastError() { return std::exchange(last_error, 0); }
int cudaPeekAtLastError() { return last_error; }

const char* cudaGetErrorName(int error) {
  const char* name = nullptr;
  return cuGetErrorName(error, &name) == 0 ? name : "an unknown error";
}

const char* cudaGetErrorString(int error) {
  return error == kNoKernelImage ? "the stand-in cannot run PyTorch's own kernels"
                                 : cudaGetErrorName(error);
}

int cudaDriverGetVersion(int* version) { return cuDriverGetVersion(version); }
int cudaGetDeviceCount(int* count) { return forward(cuDeviceGetCount, count); }
int cudaGetDevice(int* device) { return forward(cuCtxGetDevice, device); }
int cudaSetDevice(int device) { return noted(select_device(device)); }
int cudaDeviceSynchronize() { return forward(cuCtxSynchronize); }

int cudaGetDeviceProperties(Properties* properties, int device) {
  size_t free_bytes = 0;
  *properties = {.shared_bytes = 48 << 10,
                 .registers = 64 << 10,
                 .warp_size = 32,
                 .threads = 1024,
                 .block_sizes = {1024, 1024, 64},
                 .grid_sizes = {INT32_MAX, UINT16_MAX, UINT16_MAX}};
  if (const int result = forward(cuDeviceGetName, properties->name, 256, device)) return result;
  for (auto [field, attribute] : {std::pair{&properties->multiprocessors, 16},
                                  {&properties->major, 75},
                                  {&properties->minor, 76}}) {
    if (const int result = forward(cuDeviceGetAttribute, field, attribute, device)) return result;
  }
  return forward(cuMemGetInfo_v2, &free_bytes, &properties->memory_bytes);
}

int cudaDeviceCanAccessPeer(int* can, int /*device*/, int /*peer*/) { return *can = 0; }
int cudaDeviceGetStreamPriorityRange(int* least, int* greatest) {
  *least = 0;
  *greatest = -1;
  return 0;
}

// NVRTC asks whatever is named libcuda.so.1 for this, to reach the driver's cache.
int cuGetExportTable(const void** table, const void* /*id*/) {
  *table = nullptr;
  return kNotSupported;
}

int cudaMalloc(void** address, size_t bytes) { return forward(cuMemAlloc_v2, address, bytes); }
int cudaFree(void* address) { return address == nullptr ? 0 : forward(cuMemFree_v2, address); }
int cudaMemGetInfo(size_t* free, size_t* total) { return forward(cuMemGetInfo_v2, free, total); }
int cudaFreeHost(void* address) { return forward(cuMemFreeHost, address); }
int cudaHostAlloc(void** address, size_t bytes, unsigned /*flags*/) {
  return forward(cuMemAllocHost_v2, address, bytes);
}

int cudaMemcpyAsync(void* to, const void* from, size_t bytes, int kind, Handle stream) {
  switch (kind) {
    case 1:
      return forward(cuMemcpyHtoDAsync_v2, to, from, bytes, stream);
    case 2:
      return forward(cuMemcpyDtoHAsync_v2, to, from, bytes, stream);
    case 3:
      return forward(cuMemcpyDtoDAsync_v2, to, from, bytes, stream);
    default:
      return noted(kNotSupported);
  }
}

int cudaMemsetAsync(void* to, int value, size_t bytes, Handle stream) {
  return forward(cuMemsetD8Async, to, static_cast<unsigned char>(value), bytes, stream);
}

int cudaStreamCreateWithPriority(Handle* stream, unsigned flags, int /*priority*/) {
  return forward(cuStreamCreate, stream, flags);
}
int cudaStreamSynchronize(Handle stream) { return forward(cuStreamSynchronize, stream); }
int cudaStreamQuery(Handle stream) { return forward(cuStreamQuery, stream); }
int cudaStreamWaitEvent(Handle stream, Handle event, unsigned flags) {
  return forward(cuStreamWaitEvent, stream, event, flags);
}
int cudaStreamIsCapturing(Handle stream, int* status) {
  return forward(cuStreamIsCapturing, stream, status);
}
int cudaStreamGetCaptureInfo(Handle stream, int* status, uint64_t* id) {
  if (id != nullptr) *id = stream;
  return cudaStreamIsCapturing(stream, status);
}
int cudaThreadExchangeStreamCaptureMode(int* /*mode*/) { return 0; }

int cudaEventCreateWithFlags(Handle* event, unsigned flags) {
  return forward(cuEventCreate, event, flags);
}
int cudaEventDestroy(Handle event) { return forward(cuEventDestroy_v2, event); }
int cudaEventRecord(Handle event, Handle stream) { return forward(cuEventRecord, event, stream); }
int cudaEventRecordWithFlags(Handle event, Handle stream, unsigned flags) {
  return flags == 0 ? cudaEventRecord(event, stream) : noted(kNotSupported);
}
int cudaEventSynchronize(Handle event) { return forward(cuEventSynchronize, event); }
int cudaEventQuery(Handle event) { return forward(cuEventQuery, event); }

// The first step of `kernel<<<...>>>`, which a result other than 0 ends.
int __cudaPushCallConfiguration() { return noted(kNoKernelImage); }
int cudaLaunchKernel() { return noted(kNoKernelImage); }
int cudaLaunchKernelExC() { return noted(kNoKernelImage); }

}  // extern "C"
// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming)
