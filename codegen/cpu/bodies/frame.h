// The function that a kernel becomes: its buffers, symbols, scratch memory and loop over tasks.
#pragma once

#include "codegen/cpu/bodies/builder.h"
#include "codegen/cpu/bodies/indices.h"
#include "codegen/cpu/kernels.h"

namespace tensmith::cpu {

class Frame {
 public:
  Frame(mlir::ModuleOp module, const Kernel& kernel, const Target& target, std::string symbol);

  // Adds a buffer of the thread's own, and gives its number. Call it before `run_tasks`.
  int add_scratch(DType dtype, const Expr& elements);
  // Fills scratch memory ahead of the first tasks that a thread takes of a launch.
  void once_per_thread(absl::FunctionRef<void()> fill);

  Val pointer_to(int buffer) const { return buffers_[buffer].pointer; }
  bool is_read_only(int buffer) const { return buffers_[buffer].read_only; }
  void report_fault(int number, Val index, Val limit);

  // Ends the function with a task for each point of `shape`, in row-major order, and `after`.
  KernelInterface run_tasks(
      const Shape& shape, const Expr& cycles, absl::FunctionRef<void(const Exprs& point)> task,
      absl::FunctionRef<void()> after = [] {});

  // Ends the function with one call that runs all of its tasks.
  KernelInterface run_routine(const RoutineCall& call);

  const Target& target;
  Builder b;
  Indices indices;

 private:
  struct Memory {
    Val pointer;
    bool read_only = false;
  };

  std::string symbol_;
  Val arguments_, begin_, end_, scratch_, fault_, resumes_;
  std::vector<Memory> buffers_;
  Expr scratch_bytes_;
};

}  // namespace tensmith::cpu
