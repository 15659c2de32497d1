// The steps of an entry point whose buffers are on a GPU, and the tables that they refer to.
#pragma once

#include "codegen/cpu/device_program.h"
#include "codegen/cpu/host/steps.h"

namespace tensmith::cpu {

class DeviceSteps final : public StepEmitter {
 public:
  // `kernels` are for the steps that run on the host.
  DeviceSteps(const DeviceProgram& device, std::span<const KernelInterface> kernels)
      : device_(device), on_host_(kernels) {}

  std::string service(std::string_view name) const override;
  void commit(HostBuilder& host) override;
  void launch(HostBuilder& host, const Launch& launch) override;
  void copy(HostBuilder& host, const Copy& copy) override;
  llvm::Value* readable(HostBuilder& host, int buffer) override;

  // The fields `device` and `device_code` of the descriptor, once all entry points are written.
  Words descriptor_fields(HostConstants& constants, int64_t weight_bytes) const;

 private:
  void run_on_host(HostBuilder& host, const Launch& launch) const;

  const DeviceProgram& device_;
  CpuSteps on_host_;
  Words sites_;
};

}  // namespace tensmith::cpu
