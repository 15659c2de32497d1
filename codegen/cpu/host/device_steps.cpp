#include "codegen/cpu/host/device_steps.h"

#include "ir/error.h"
#include "runtime/cuda/device_code.h"

namespace tensmith::cpu {
namespace {

// The driver reads a cubin's headers in place.
constexpr int kCubinAlignment = 64;

llvm::Constant* cubin_of(const DeviceProgram::Module& module, const HostConstants& constants) {
  llvm::GlobalVariable* bytes = constants.define(
      llvm::ConstantDataArray::getString(constants.module().getContext(), module.cubin));
  bytes->setAlignment(llvm::Align(kCubinAlignment));
  return bytes;
}

}  // namespace

std::string DeviceSteps::service(std::string_view name) const {
  return concat("tensmith_device_", name);
}

void DeviceSteps::commit(HostBuilder& host) { host.call_or_return(service("commit"), {}); }

void DeviceSteps::launch(HostBuilder& host, const Launch& launch) {
  const DeviceProgram::Plan& plan = device_.plans[launch.kernel];
  if (plan.on_host) return run_on_host(host, launch);
  HostConstants& constants = host.constants();
  const size_t buffers = launch.buffers.size() - (plan.has_scratch ? 1 : 0);
  Operands words = host.arguments_of(launch, buffers);
  words.push_back(plan.has_scratch ? host.address(launch.buffers.back()) : constants.null());

  llvm::Constant* descriptor = host.descriptor_of(launch, plan.name);
  if (!launch.faults.empty()) sites_.push_back(descriptor);
  Words step;
  append<runtime::cuda::PlanDescriptor>(
      step,
      {descriptor, constants.integer(std::ssize(words)), constants.integer(plan.first_function),
       constants.integer(plan.own_functions), constants.integer(plan.blas_functions),
       constants.integer(launch.faults.empty() ? -1 : std::ssize(sites_) - 1),
       constants.integer(launch.joins_next ? 1 : 0)});

  for (const Expr& size : plan.sizes) words.push_back(host.size(size, launch));
  const auto [flops, bytes] = host.work_of(launch, buffers);
  // Its address names the step, so it is not shared with an equal one.
  llvm::Constant* own = constants.define(llvm::ConstantStruct::getAnon(step));
  host.call_or_return(service("launch"), {own, host.array(words), flops, bytes});
}

void DeviceSteps::run_on_host(HostBuilder& host, const Launch& launch) const {
  Operands buffer_bytes;
  for (const int buffer : launch.buffers) buffer_bytes.push_back(host.byte_size(buffer));
  Operands operands = on_host_.launch_operands(host, launch, buffer_bytes.size());
  operands.insert(operands.end(),
                  {host.ir().getInt64(host.kernel_of(launch).routine_operands),
                   host.ir().getInt64(buffer_bytes.size()), host.array(buffer_bytes)});
  host.call_or_return(service("host_step"), std::move(operands));
}

void DeviceSteps::copy(HostBuilder& host, const Copy& copy) {
  host.call_or_return(service("copy"),
                      {host.address(copy.to), host.address(copy.from), host.byte_size(copy.from)});
}

llvm::Value* DeviceSteps::readable(HostBuilder& host, int buffer) {
  return host.get_memory(service("read"), {host.address(buffer), host.byte_size(buffer)});
}

Words DeviceSteps::descriptor_fields(HostConstants& constants, int64_t weight_bytes) const {
  const auto integer = [&](int64_t value) { return constants.integer(value); };
  Words modules;
  for (const DeviceProgram::Module& module : device_.modules) {
    append<runtime::cuda::ModuleDescriptor>(
        modules, {cubin_of(module, constants), constants.text(module.ptx)});
  }
  Words functions;
  for (const DeviceProgram::Function& function : device_.functions) {
    append<runtime::cuda::FunctionDescriptor>(
        functions, {constants.text(function.name), integer(function.module),
                    integer(function.threads), integer(function.shared_bytes)});
  }
  Words code;
  append<runtime::cuda::CodeDescriptor>(
      code, {integer(device_.capability), integer(device_.toolkit), integer(weight_bytes),  //
             integer(std::ssize(device_.modules)), constants.table(modules),                //
             integer(std::ssize(device_.functions)), constants.table(functions),            //
             integer(std::ssize(sites_)), constants.table(sites_)});
  llvm::GlobalVariable* table =
      constants.module().getOrInsertGlobal(service("runtime"), constants.null()->getType());
  table->setVisibility(llvm::GlobalValue::HiddenVisibility);
  return {table, constants.table(code)};
}

}  // namespace tensmith::cpu
