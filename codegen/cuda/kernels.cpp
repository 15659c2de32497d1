#include "codegen/cuda/kernels.h"

#include <algorithm>

#include "codegen/cuda/attention/kernel.h"
#include "codegen/cuda/loops/map_kernel.h"
#include "codegen/cuda/loops/reduce_kernel.h"
#include "codegen/cuda/loops/scan_kernel.h"
#include "codegen/cuda/loops/scatter_kernel.h"
#include "codegen/cuda/products/kernel.h"
#include "codegen/cuda/routines/kernel.h"
#include "codegen/cuda/rows/kernel.h"

namespace tensmith::cuda {
namespace {

bool has_product(const Kernel& kernel) {
  return std::ranges::count(kernel.stages, Stage::Kind::product, &Stage::kind) > 0;
}

void emit_stage(Emission& emission, const Stage& stage) {
  switch (stage.kind) {
    case Stage::Kind::map:
      return emit_map(emission, stage);
    case Stage::Kind::reduce:
      return emit_reduction(emission, stage);
    case Stage::Kind::ordered:
      return stage.term.empty() ? emit_scatter(emission, stage) : emit_scan(emission, stage);
    case Stage::Kind::product:
      return emit_product(emission, stage);
  }
}

class ScratchBuffers {
 public:
  ScratchBuffers(const Program& program, const Target& target)
      : program_(program), target_(target) {}

  // Launches that may run together stay neighbours, so their allocations go before them all.
  void add_to(Function& function, Steps& steps) {
    Steps done;
    ptrdiff_t waiting = 0;
    for (Step& step : steps) {
      auto* launch = std::get_if<Launch>(&step.action);
      if (launch != nullptr && bytes_for(launch->kernel) != 0) {
        const int buffer = static_cast<int>(function.buffers.size());
        function.buffers.push_back(
            {.type = {DType::u8, {substitute(bytes_for(launch->kernel), launch->sizes)}}});
        launch->buffers.push_back(buffer);
        done.insert(done.end() - waiting, {Allocate{buffer}});
      }
      for (Steps* inner : nested_steps(step)) add_to(function, *inner);
      waiting = launch != nullptr && launch->joins_next ? waiting + 1 : 0;
      done.push_back(std::move(step));
    }
    steps = std::move(done);
  }

 private:
  Expr bytes_for(int kernel) {
    const auto [known, is_new] = bytes_.try_emplace(kernel);
    if (is_new) {
      known->second = emit_kernel(program_.kernels[kernel], target_, "kernel").plan.scratch_bytes;
    }
    return known->second;
  }

  const Program& program_;
  const Target& target_;
  absl::flat_hash_map<int, Expr> bytes_;
};

}  // namespace

KernelSource emit_kernel(const Kernel& kernel, const Target& target, const std::string& name) {
  Emission emission(kernel, target, name);
  if (kernel.routine) {
    if (!emit_routine(emission)) return {.plan = {.on_host = true}};
  } else if (kernel.stages.size() == 1) {
    emit_stage(emission, kernel.stages[0]);
  } else if (has_product(kernel)) {
    emit_attention(emission);
  } else {
    emit_rows(emission);
  }
  return {emission.plan(), emission.text()};
}

bool suits_gpu(const Kernel& kernel, const Target& target) {
  return has_product(kernel) ? suits_attention(kernel, target) : suits_rows(kernel, target);
}

void add_scratch_buffers(Program& program, const Target& target) {
  ScratchBuffers buffers(program, target);
  for (Function& entry : program.entries) buffers.add_to(entry, entry.steps);
}

}  // namespace tensmith::cuda
