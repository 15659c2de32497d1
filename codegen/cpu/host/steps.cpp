#include "codegen/cpu/host/steps.h"

#include "ir/error.h"

namespace tensmith::cpu {

std::string CpuSteps::service(std::string_view name) const {
  return concat("tensmith_host_", name);
}

void CpuSteps::commit(HostBuilder& host) {
  host.call_runtime("tensmith_host_commit", host.ir().getVoidTy(), {});
}

Operands CpuSteps::launch_operands(HostBuilder& host, const Launch& launch,
                                   size_t first_word) const {
  const KernelInterface& kernel = kernels_[launch.kernel];
  const Operands arguments = host.arguments_of(launch, launch.buffers.size());
  llvm::Value* tasks = host.size(kernel.tasks, launch);
  llvm::Value* scratch_bytes = host.size(kernel.scratch_bytes, launch);
  llvm::Value* cycles = host.size(kernel.cycles, launch);
  const auto [flops, bytes] = host.work_of(launch, launch.buffers.size());
  return {host.kernel_code(kernel.symbol),
          host.array(arguments, first_word),
          tasks,
          scratch_bytes,
          cycles,
          host.descriptor_of(launch, kernel.symbol),
          flops,
          bytes};
}

void CpuSteps::launch(HostBuilder& host, const Launch& launch) {
  Operands operands = launch_operands(host, launch, waiting_words_);
  operands.push_back(host.ir().getInt64(launch.joins_next ? 1 : 0));
  host.call_or_return("tensmith_host_launch", std::move(operands));
  waiting_words_ += launch.buffers.size() + host.kernel_of(launch).symbols.size();
  if (!launch.joins_next) waiting_words_ = 0;
}

void CpuSteps::copy(HostBuilder& host, const Copy& copy) {
  llvm::Value* to = host.address(copy.to);
  llvm::Value* from = host.address(copy.from);
  llvm::Value* bytes = host.byte_size(copy.from);
  host.ir().CreateMemMove(to, llvm::Align(1), from, llvm::Align(1), bytes);
}

}  // namespace tensmith::cpu
