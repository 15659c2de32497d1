// Compiles kernels to relocatable objects for a CPU target.
#pragma once

#include <functional>
#include <span>
#include <string>
#include <vector>

#include "ir/kernel.h"
#include "ir/target.h"

namespace tensmith::cpu {

// A kernel becomes a hidden C function that runs the tasks in [begin, end):
//
//   void symbol(const int64_t* arguments, int64_t begin, int64_t end, void* scratch,
//               int64_t* fault, int64_t resumes);
//
// `arguments` holds the buffers' addresses, then the symbols' values. A buffer is aligned to its
// element only. `scratch` belongs to the calling thread and is aligned to 64 bytes; if `resumes`,
// it is as other tasks of this launch left it. An index out of range writes {fault number + 1,
// index, extent} to `fault`. Neighbouring tasks share data, so a thread does best with a contiguous
// range. Results do not depend on how the tasks are shared out.
struct KernelInterface {
  std::string symbol;
  Expr tasks;  // like the two below, in terms of the kernel's symbols; may be 0
  Expr scratch_bytes;
  Expr cycles;  // a rough cost of all tasks on one core, to decide whether threads pay
  std::vector<std::string> features;  // those of the target's that the code uses
};

// What a processor must be to run these kernels, which were compiled for `target`.
Target least_target(const Target& target, std::span<const KernelInterface> kernels);

struct CompiledKernels {
  std::vector<KernelInterface> interfaces;  // one per kernel
  std::vector<std::string> objects;  // ELF, position independent; they need only libc and libm
};

struct KernelOptions {
  std::function<void(size_t done, size_t total)> progress;
  // Receives "mlir", "ll" and "s" texts for each kernel. Both run on the calling thread.
  std::function<void(const std::string& file_name, const std::string& text)> dump;
};

// Uses all cores; the objects do not depend on their number.
CompiledKernels compile_kernels(std::span<const Kernel> kernels,
                                std::span<const std::string> symbols, const Target& target,
                                const KernelOptions& options = {});

}  // namespace tensmith::cpu
