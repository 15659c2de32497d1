// The steps of a host function that differ with the device that its buffers are on.
#pragma once

#include <span>
#include <string>
#include <string_view>

#include "codegen/cpu/host/builder.h"
#include "codegen/cpu/kernels.h"

namespace tensmith::cpu {

class StepEmitter {
 public:
  virtual ~StepEmitter() = default;

  // The runtime's function for "workspace", "arena", "hold", "fetch" or "save".
  virtual std::string service(std::string_view name) const = 0;
  // Precedes a write to an input or to state that cannot be undone.
  virtual void commit(HostBuilder& host) = 0;
  virtual void launch(HostBuilder& host, const Launch& launch) = 0;
  virtual void copy(HostBuilder& host, const Copy& copy) = 0;
  // An address from which the host can load the buffer's one element.
  virtual llvm::Value* readable(HostBuilder& host, int buffer) = 0;
};

class CpuSteps final : public StepEmitter {
 public:
  explicit CpuSteps(std::span<const KernelInterface> kernels) : kernels_(kernels) {}

  std::string service(std::string_view name) const override;
  void commit(HostBuilder& host) override;
  void launch(HostBuilder& host, const Launch& launch) override;
  void copy(HostBuilder& host, const Copy& copy) override;
  llvm::Value* readable(HostBuilder& host, int buffer) override { return host.address(buffer); }

  // The operands of `tensmith_host_launch` but for the last. The arguments start at `first_word`.
  Operands launch_operands(HostBuilder& host, const Launch& launch, size_t first_word) const;

 private:
  std::span<const KernelInterface> kernels_;
  size_t waiting_words_ = 0;  // the arguments of launches that may not have run yet
};

}  // namespace tensmith::cpu
