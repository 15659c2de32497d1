// The part of NVIDIA's driver and of cuBLAS that the runtime calls. It is declared here, so that
// the build needs no CUDA headers; a test compares it with them.
#pragma once

#include <stddef.h>

struct CUctx_st;
struct CUevent_st;
struct CUfunc_st;
struct CUgraph_st;
struct CUgraphExec_st;
struct CUgraphNode_st;
struct CUkern_st;
struct CUmod_st;
struct CUstream_st;
struct cublasContext;

namespace tensmith::runtime::cuda {

// Every enumeration is an int here.
using CUresult = int;
using CUdevice = int;
using CUdeviceptr = unsigned long long;
using CUcontext = CUctx_st*;
using CUevent = CUevent_st*;
using CUfunction = CUfunc_st*;
using CUgraph = CUgraph_st*;
using CUgraphExec = CUgraphExec_st*;
using CUgraphNode = CUgraphNode_st*;
using CUkernel = CUkern_st*;
using CUmodule = CUmod_st*;
using CUstream = CUstream_st*;
using cublasHandle_t = cublasContext*;

struct CUDA_KERNEL_NODE_PARAMS_v2 {
  CUfunction func;
  unsigned gridDimX, gridDimY, gridDimZ;
  unsigned blockDimX, blockDimY, blockDimZ;
  unsigned sharedMemBytes;
  void** kernelParams;
  void** extra;
  CUkernel kern;
  CUcontext ctx;
};

// X(name, value)
#define TENSMITH_CUDA_CONSTANTS(X)                      \
  X(CUDA_SUCCESS, 0)                                    \
  X(CUDA_ERROR_OUT_OF_MEMORY, 2)                        \
  X(CUDA_ERROR_STUB_LIBRARY, 34)                        \
  X(CUDA_ERROR_NO_DEVICE, 100)                          \
  X(CUDA_ERROR_INVALID_IMAGE, 200)                      \
  X(CUDA_ERROR_NO_BINARY_FOR_GPU, 209)                  \
  X(CUDA_ERROR_JIT_COMPILER_NOT_FOUND, 221)             \
  X(CUDA_ERROR_UNSUPPORTED_PTX_VERSION, 222)            \
  X(CUDA_ERROR_INVALID_SOURCE, 300)                     \
  X(CUDA_ERROR_SYSTEM_DRIVER_MISMATCH, 803)             \
  X(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, 75)   \
  X(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, 76)   \
  X(CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, 8) \
  X(CU_POINTER_ATTRIBUTE_MEMORY_TYPE, 2)                \
  X(CU_POINTER_ATTRIBUTE_IS_MANAGED, 8)                 \
  X(CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, 9)             \
  X(CU_MEMORYTYPE_DEVICE, 2)                            \
  X(CU_EVENT_DISABLE_TIMING, 2)                         \
  X(CU_STREAM_CAPTURE_STATUS_NONE, 0)                   \
  X(CU_STREAM_CAPTURE_MODE_RELAXED, 2)

#define TENSMITH_CUBLAS_CONSTANTS(X)                      \
  X(CUBLAS_STATUS_SUCCESS, 0)                             \
  X(CUBLAS_STATUS_ALLOC_FAILED, 3)                        \
  X(CUBLAS_STATUS_ARCH_MISMATCH, 8)                       \
  X(CUBLAS_STATUS_NOT_SUPPORTED, 15)                      \
  X(CUBLAS_OP_N, 0)                                       \
  X(CUBLAS_OP_T, 1)                                       \
  X(CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION, 16) \
  X(CUBLAS_COMPUTE_32F, 68)                               \
  X(CUBLAS_COMPUTE_64F, 70)                               \
  X(CUBLAS_COMPUTE_32F_FAST_TF32, 77)                     \
  X(CUBLAS_GEMM_DEFAULT, -1)                              \
  X(CUDA_R_32F, 0)                                        \
  X(CUDA_R_64F, 1)                                        \
  X(CUDA_R_16F, 2)                                        \
  X(CUDA_R_16BF, 14)

// X(name, symbol, parameter types...). Each returns an int, which is 0 on success. All are in the
// drivers of CUDA 12.0 and later.
#define TENSMITH_CUDA_CALLS(X)                                                                    \
  X(cuInit, cuInit, unsigned)                                                                     \
  X(cuDriverGetVersion, cuDriverGetVersion, int*)                                                 \
  X(cuGetErrorName, cuGetErrorName, CUresult, const char**)                                       \
  X(cuGetErrorString, cuGetErrorString, CUresult, const char**)                                   \
  X(cuDeviceGetCount, cuDeviceGetCount, int*)                                                     \
  X(cuDeviceGet, cuDeviceGet, CUdevice*, int)                                                     \
  X(cuDeviceGetName, cuDeviceGetName, char*, int, CUdevice)                                       \
  X(cuDeviceGetAttribute, cuDeviceGetAttribute, int*, int, CUdevice)                              \
  X(cuDevicePrimaryCtxRetain, cuDevicePrimaryCtxRetain, CUcontext*, CUdevice)                     \
  X(cuDevicePrimaryCtxRelease, cuDevicePrimaryCtxRelease_v2, CUdevice)                            \
  X(cuCtxGetCurrent, cuCtxGetCurrent, CUcontext*)                                                 \
  X(cuCtxGetDevice, cuCtxGetDevice, CUdevice*)                                                    \
  X(cuCtxPushCurrent, cuCtxPushCurrent_v2, CUcontext)                                             \
  X(cuCtxPopCurrent, cuCtxPopCurrent_v2, CUcontext*)                                              \
  X(cuCtxSynchronize, cuCtxSynchronize)                                                           \
  X(cuThreadExchangeStreamCaptureMode, cuThreadExchangeStreamCaptureMode, int*)                   \
  X(cuModuleLoadData, cuModuleLoadData, CUmodule*, const void*)                                   \
  X(cuModuleUnload, cuModuleUnload, CUmodule)                                                     \
  X(cuModuleGetFunction, cuModuleGetFunction, CUfunction*, CUmodule, const char*)                 \
  X(cuFuncSetAttribute, cuFuncSetAttribute, CUfunction, int, int)                                 \
  X(cuMemAlloc, cuMemAlloc_v2, CUdeviceptr*, size_t)                                              \
  X(cuMemFree, cuMemFree_v2, CUdeviceptr)                                                         \
  X(cuMemAllocHost, cuMemAllocHost_v2, void**, size_t)                                            \
  X(cuMemFreeHost, cuMemFreeHost, void*)                                                          \
  X(cuMemcpyHtoDAsync, cuMemcpyHtoDAsync_v2, CUdeviceptr, const void*, size_t, CUstream)          \
  X(cuMemcpyDtoHAsync, cuMemcpyDtoHAsync_v2, void*, CUdeviceptr, size_t, CUstream)                \
  X(cuMemsetD8Async, cuMemsetD8Async, CUdeviceptr, unsigned char, size_t, CUstream)               \
  X(cuPointerGetAttributes, cuPointerGetAttributes, unsigned, int*, void**, CUdeviceptr)          \
  X(cuStreamIsCapturing, cuStreamIsCapturing, CUstream, int*)                                     \
  X(cuStreamSynchronize, cuStreamSynchronize, CUstream)                                           \
  X(cuStreamWaitEvent, cuStreamWaitEvent, CUstream, CUevent, unsigned)                            \
  X(cuEventCreate, cuEventCreate, CUevent*, unsigned)                                             \
  X(cuEventDestroy, cuEventDestroy_v2, CUevent)                                                   \
  X(cuEventRecord, cuEventRecord, CUevent, CUstream)                                              \
  X(cuEventSynchronize, cuEventSynchronize, CUevent)                                              \
  X(cuLaunchKernel, cuLaunchKernel, CUfunction, unsigned, unsigned, unsigned, unsigned, unsigned, \
    unsigned, unsigned, CUstream, void**, void**)                                                 \
  X(cuGraphCreate, cuGraphCreate, CUgraph*, unsigned)                                             \
  X(cuGraphDestroy, cuGraphDestroy, CUgraph)                                                      \
  X(cuGraphAddKernelNode, cuGraphAddKernelNode_v2, CUgraphNode*, CUgraph, const CUgraphNode*,     \
    size_t, const CUDA_KERNEL_NODE_PARAMS_v2*)                                                    \
  X(cuGraphInstantiate, cuGraphInstantiateWithFlags, CUgraphExec*, CUgraph, unsigned long long)   \
  X(cuGraphExecKernelNodeSetParams, cuGraphExecKernelNodeSetParams_v2, CUgraphExec, CUgraphNode,  \
    const CUDA_KERNEL_NODE_PARAMS_v2*)                                                            \
  X(cuGraphExecDestroy, cuGraphExecDestroy, CUgraphExec)                                          \
  X(cuGraphLaunch, cuGraphLaunch, CUgraphExec, CUstream)

#define TENSMITH_CUBLAS_CALLS(X)                                                                \
  X(cublasCreate, cublasCreate_v2, cublasHandle_t*)                                             \
  X(cublasDestroy, cublasDestroy_v2, cublasHandle_t)                                            \
  X(cublasSetStream, cublasSetStream_v2, cublasHandle_t, CUstream)                              \
  X(cublasSetMathMode, cublasSetMathMode, cublasHandle_t, int)                                  \
  X(cublasGemmStridedBatchedEx, cublasGemmStridedBatchedEx, cublasHandle_t, int, int, int, int, \
    int, const void*, const void*, int, int, long long, const void*, int, int, long long,       \
    const void*, void*, int, int, long long, int, int, int)

#define TENSMITH_CONSTANT(name, value) inline constexpr int name = value;
TENSMITH_CUDA_CONSTANTS(TENSMITH_CONSTANT)
TENSMITH_CUBLAS_CONSTANTS(TENSMITH_CONSTANT)
#undef TENSMITH_CONSTANT

}  // namespace tensmith::runtime::cuda
