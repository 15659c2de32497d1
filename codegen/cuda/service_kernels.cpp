#include "codegen/cuda/service_kernels.h"

namespace tensmith::cuda {

// tensmith_copy takes addresses that are aligned to 16 bytes. tensmith_copy_strided moves items of
// `width` bytes between dense memory and six axes, the innermost first, whose strides are in bytes.
// tensmith_copy_runs moves them between dense memory and runs of `length` items at given places.
std::string_view service_kernel_text() {
  return R"(
__device__ inline void move_item(char* there, char* dense, i64 width, i64 gathers) {
  char* to = gathers ? dense : there;
  const char* from = gathers ? there : dense;
  if (width == 16) *reinterpret_cast<uint4*>(to) = *reinterpret_cast<const uint4*>(from);
  if (width == 8) *reinterpret_cast<u64*>(to) = *reinterpret_cast<const u64*>(from);
  if (width == 4) *reinterpret_cast<u32*>(to) = *reinterpret_cast<const u32*>(from);
  if (width == 2) *reinterpret_cast<u16*>(to) = *reinterpret_cast<const u16*>(from);
  if (width == 1) *to = *from;
}

extern "C" __global__ void __launch_bounds__(256)
tensmith_copy(char* to, const char* from, i64 bytes) {
  const i64 thread = blockIdx.x * 256LL + threadIdx.x;
#pragma unroll 1
  for (i64 at = thread * 16; at + 16 <= bytes; at += gridDim.x * 4096LL) {
    *reinterpret_cast<uint4*>(to + at) = *reinterpret_cast<const uint4*>(from + at);
  }
  if (const i64 at = (bytes & -16) + thread; at < bytes) to[at] = from[at];
}

extern "C" __global__ void __launch_bounds__(256)
tensmith_copy_strided(char* strided, char* dense, u64 items, i64 width, i64 gathers,
                      u64 size0, i64 stride0, u64 size1, i64 stride1, u64 size2, i64 stride2,
                      u64 size3, i64 stride3, u64 size4, i64 stride4, u64 size5, i64 stride5) {
  const u64 sizes[] = {size0, size1, size2, size3, size4};
  const i64 strides[] = {stride0, stride1, stride2, stride3, stride4};
#pragma unroll 1
  for (u64 item = blockIdx.x * 256ULL + threadIdx.x; item < items; item += gridDim.x * 256ULL) {
    char* there = strided;
    u64 rest = item;
#pragma unroll
    for (int axis = 0; axis < 5; ++axis) {
      const u64 outer = rest < sizes[axis] ? 0 : rest / sizes[axis];
      there += i64(rest - outer * sizes[axis]) * strides[axis];
      rest = outer;
    }
    there += i64(rest) * stride5;
    move_item(there, dense + item * width, width, gathers);
  }
}

extern "C" __global__ void __launch_bounds__(256)
tensmith_copy_runs(char* tensor, char* dense, const i64* places, u64 items, u64 length, i64 width,
                   i64 gathers) {
#pragma unroll 1
  for (u64 item = blockIdx.x * 256ULL + threadIdx.x; item < items; item += gridDim.x * 256ULL) {
    char* there = tensor + (places[item / length] + item % length) * width;
    move_item(there, dense + item * width, width, gathers);
  }
}

extern "C" __global__ void __launch_bounds__(1) tensmith_store(u32* to, u64 value, i64 bytes) {
  to[0] = u32(value);
  if (bytes == 8) to[1] = u32(value >> 32);
}
)";
}

}  // namespace tensmith::cuda
