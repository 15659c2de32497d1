// Emits loop kernels as CUDA C++ that needs no header. NVRTC compiles it (see nvrtc.h); nothing
// launches it, and it has not run on a GPU.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "ir/kernel.h"

namespace tensmith::cuda {

inline constexpr int kBlockThreads = 256;

// A kernel becomes this function, for one-dimensional blocks of kBlockThreads threads:
//
//   extern "C" __global__ void symbol(buffers..., symbols..., char* scratch, int64_t* fault);
//
// Any number of blocks gives the same results. `scratch` is aligned to 16 bytes. `fault` starts as
// zeros; an index out of range writes {fault number + 1, index, limit} there.
struct KernelInterface {
  std::string symbol;
  Expr blocks;         // the most that have work, in terms of the kernel's symbols; may be 0
  Expr scratch_bytes;  // for each block of the launch
};

struct Source {
  std::string text;
  std::vector<KernelInterface> interfaces;  // one per kernel
};

// False for a matrix product or a convolution.
bool is_supported(const Kernel& kernel);

// One translation unit for all the kernels. Refuses a kernel that is not supported.
Source emit_source(std::span<const Kernel> kernels, std::span<const std::string> symbols);

}  // namespace tensmith::cuda
