// What the host does to run one kernel of a program on a GPU. All sizes are in terms of the
// kernel's symbols.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "ir/type.h"

namespace tensmith::cuda {

inline constexpr int kWarpThreads = 32;
inline constexpr int64_t kPackBytes = 16;  // the widest access, and the alignment of every buffer

// One-dimensional, like its blocks.
struct Grid {
  Expr blocks;  // may be 0
  int threads = 256;
  int64_t shared_bytes = 0;  // of the array `shared`
  int resident_blocks = 0;   // if not 0, registers must leave room for so many on a multiprocessor
  Expr turns = 1;            // how often the function is launched; may be 0
};

// Every parameter takes 8 bytes:
//
//   extern "C" __global__ void function(buffers..., i64 symbols..., char* scratch, i64* fault,
//                                       i64 turn);
//
// `scratch` keeps its contents from one launch of a plan to the next, and starts with any. `fault`
// starts as zeros; an index out of range writes {fault number + 1, index, limit} there.
struct DeviceLaunch {
  std::string function;
  Grid grid;
};

// A batch of products that cuBLAS can compute, with sums in the compute type.
struct BlasCall {
  struct Matrix {
    std::optional<int> buffer;  // of the kernel; none for the scratch memory
    Expr byte_offset;
    DType dtype = DType::f32;
    bool column_major = false;  // never for the result
    Expr leading;               // elements from row to row, or from column to column
    Expr batch_stride;          // in elements; may be 0 for an operand
  };

  Expr condition;  // not 0 where the call is valid and pays; all sizes are then in [1, 2^31)
  Expr batch, rows, columns, depth;
  Matrix left, right, result;
  bool allows_tf32 = false;
  std::vector<DeviceLaunch> then;  // such as an epilogue
};

struct KernelPlan {
  std::vector<DeviceLaunch> launches;  // in order
  std::optional<BlasCall> blas;        // takes their place where the machine has cuBLAS
  Expr scratch_bytes;
  bool on_host = false;  // a routine that has no GPU code: its buffers go to the CPU and back
};

}  // namespace tensmith::cuda
