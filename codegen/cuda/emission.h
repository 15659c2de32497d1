// Collects the CUDA functions of one kernel, and the plan that launches them.
#pragma once

#include "codegen/cuda/bodies/writer.h"
#include "codegen/cuda/kernel_plan.h"
#include "ir/target.h"

namespace tensmith::cuda {

class Emission {
 public:
  Emission(const Kernel& kernel, const Target& target, std::string name)
      : kernel_(kernel), target_(target), name_(std::move(name)) {}

  const Kernel& kernel() const { return kernel_; }
  const Target& target() const { return target_; }

  // Adds a function and its launch. In `lines`, the kernel's symbols are bound, and these are in
  // scope: the passed and the scratch buffers as b0, b1, ..., `fault`, `turn` and `shared`.
  void launch(const Grid& grid, absl::FunctionRef<void(Writer&)> lines);

  // The launches that `add` adds run only where the condition, 0 or 1, holds.
  void only_if(const Expr& condition, absl::FunctionRef<void()> add);

  // Gives the number of a new buffer in the scratch memory, which operations can access.
  int add_scratch(DType dtype, const Expr& count);

  // Where a passed or a scratch buffer lies; the strides are left to fill in.
  BlasCall::Matrix matrix_at(int buffer, const Expr& first_element) const;
  // Offers cuBLAS in place of all launches. Those that `then` adds follow the call.
  void offer_blas(BlasCall call, absl::FunctionRef<void()> then);

  const KernelPlan& plan() const { return plan_; }
  const std::string& text() const { return text_; }

 private:
  struct Scratch {
    DType dtype;
    Expr byte_offset;
  };

  std::string parameters() const;

  const Kernel& kernel_;
  const Target& target_;
  std::string name_;
  KernelPlan plan_;
  std::string text_;
  std::vector<Scratch> scratch_;
  int functions_ = 0;
};

}  // namespace tensmith::cuda
