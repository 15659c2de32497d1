#include "compiler/device_program.h"

#include <absl/container/flat_hash_map.h>

#include <charconv>

#include "codegen/cuda/kernels.h"
#include "codegen/cuda/service_kernels.h"
#include "compiler/launches.h"
#include "ir/error.h"
#include "runtime/cuda/device_code.h"

namespace tensmith {
namespace {

using cpu::DeviceProgram;

static_assert(cuda::kServiceKernels.size() == runtime::cuda::store_service + 1);

int64_t number_after(std::string_view text, std::string_view prefix) {
  const size_t start = text.find(prefix);
  int64_t number = 0;
  if (start == std::string_view::npos ||
      std::from_chars(text.data() + start + prefix.size(), text.data() + text.size(), number).ec !=
          std::errc()) {
    bug("no number follows '", prefix, "' in ", text.substr(0, 200));
  }
  return number;
}

void add_launches(DeviceProgram& device, DeviceProgram::Plan& plan,
                  std::span<const cuda::DeviceLaunch> launches) {
  for (const auto& [function, grid] : launches) {
    device.functions.push_back({function, grid.threads, grid.shared_bytes});
    plan.sizes.insert(plan.sizes.end(), {grid.blocks, grid.turns});
  }
}

// As `runtime::cuda::BlasSizes`.
Exprs sizes_of(const cuda::BlasCall& call, const Kernel& kernel) {
  const auto is_passed = [](const KernelBuffer& buffer) { return !buffer.local_size; };
  const int64_t scratch =
      std::ranges::count_if(kernel.buffers, is_passed) + std::ssize(kernel.symbols);
  Exprs sizes = {call.condition, call.batch, call.rows,
                 call.columns,   call.depth, call.allows_tf32 ? 1 : 0};
  for (const cuda::BlasCall::Matrix* matrix : {&call.left, &call.right, &call.result}) {
    sizes.insert(sizes.end(),
                 {matrix->buffer ? int64_t{*matrix->buffer} : scratch, matrix->byte_offset,
                  static_cast<int>(matrix->dtype) + 1, matrix->column_major ? 1 : 0,
                  matrix->leading, matrix->batch_stride});
  }
  static_assert(sizeof(runtime::cuda::BlasSizes) == (6 + 3 * 6) * sizeof(int64_t));
  return sizes;
}

DeviceProgram::Plan add_plan(DeviceProgram& device, const cuda::KernelPlan& source,
                             const Kernel& kernel, const std::string& name) {
  DeviceProgram::Plan plan = {.name = name,
                              .on_host = source.on_host,
                              .has_scratch = source.scratch_bytes != 0,
                              .first_function = std::ssize(device.functions),
                              .own_functions = std::ssize(source.launches)};
  add_launches(device, plan, source.launches);
  if (source.blas) {
    plan.blas_functions = std::ssize(source.blas->then);
    add_launches(device, plan, source.blas->then);
    const Exprs sizes = sizes_of(*source.blas, kernel);
    plan.sizes.insert(plan.sizes.end(), sizes.begin(), sizes.end());
  }
  return plan;
}

void add_modules(DeviceProgram& device, std::vector<cuda::DeviceCode> modules) {
  absl::flat_hash_map<std::string, std::pair<int64_t, cuda::DeviceFunction>> compiled;
  for (cuda::DeviceCode& module : modules) {
    for (const cuda::DeviceFunction& function : module.functions) {
      compiled[function.name] = {std::ssize(device.modules), function};
    }
    device.modules.push_back({std::move(module.cubin), std::move(module.ptx)});
  }
  for (DeviceProgram::Function& function : device.functions) {
    const auto found = compiled.find(function.name);
    if (found == compiled.end()) bug("NVRTC has not compiled ", function.name);
    const auto& [module, facts] = found->second;
    function.module = module;
    function.registers = facts.registers;
    function.spill_bytes = facts.spill_bytes;
  }
}

}  // namespace

void require_device_compiler(const Target& target) { cuda::compile_source("", target); }

cpu::DeviceProgram compile_device_program(const Program& program,
                                          std::span<const std::string> names, const Target& target,
                                          const cuda::ModuleOptions& options) {
  DeviceProgram device;
  for (const auto& [name, threads] : cuda::kServiceKernels)
    device.functions.push_back({name, threads});
  std::vector<std::string> texts = {std::string(cuda::service_kernel_text())};
  const std::vector<bool> launched = kernels_of_entries(program);
  device.plans.resize(launched.size());
  for (size_t i = 0; i < launched.size(); ++i) {
    if (!launched[i]) continue;
    cuda::KernelSource source = cuda::emit_kernel(program.kernels[i], target, names[i]);
    device.plans[i] = add_plan(device, source.plan, program.kernels[i], names[i]);
    texts.push_back(std::move(source.text));
  }
  add_modules(device, cuda::compile_modules(texts, target, options));
  device.capability = number_after(target.cpu, "sm_");
  device.toolkit = number_after(device.modules.front().ptx, "Cuda compilation tools, release ");
  return device;
}

std::vector<bool> host_steps_of(const cpu::DeviceProgram& device) {
  std::vector<bool> on_host;
  on_host.reserve(device.plans.size());
  for (const DeviceProgram::Plan& plan : device.plans) on_host.push_back(plan.on_host);
  return on_host;
}

}  // namespace tensmith
