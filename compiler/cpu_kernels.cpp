#include "compiler/cpu_kernels.h"

#include "compiler/launches.h"

namespace tensmith {

cpu::CompiledKernels compile_preparations_and(std::vector<bool> wanted, const Program& program,
                                              std::span<const std::string> names,
                                              const Target& target,
                                              const cpu::KernelOptions& options) {
  wanted.resize(program.kernels.size());
  for (const Preparation& each : program.preparations) {
    for_each_launch(each.function, [&](const Launch& launch) { wanted[launch.kernel] = true; });
  }
  std::vector<Kernel> kernels;
  std::vector<std::string> symbols;
  for (size_t i = 0; i < wanted.size(); ++i) {
    if (!wanted[i]) continue;
    kernels.push_back(program.kernels[i]);
    // The other machine's panels do not fit this one's tiles; the indices still find each element.
    for (Stage& stage : kernels.back().stages) stage.panel = 0;
    symbols.push_back(names[i]);
  }
  cpu::CompiledKernels compiled = cpu::compile_kernels(kernels, symbols, target, options);
  std::vector<cpu::KernelInterface> interfaces(wanted.size());
  for (size_t i = 0, next = 0; i < wanted.size(); ++i) {
    if (wanted[i]) interfaces[i] = compiled.interfaces[next++];
  }
  return {std::move(interfaces), std::move(compiled.objects)};
}

}  // namespace tensmith
