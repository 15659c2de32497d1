#include "compiler/native_preparations.h"

#include <algorithm>

#include "codegen/cpu/host.h"
#include "compiler/link.h"
#include "ir/error.h"

namespace tensmith {

bool runs_here(const Target& target) {
  const Target native = find_target("native");
  const auto is_present = [&](const std::string& feature) {
    return std::ranges::count(native.features, feature) > 0;
  };
  // The levels of x86-64 sort by name.
  return target.architecture == native.architecture && target.cpu <= native.cpu &&
         std::ranges::all_of(target.features, is_present);
}

std::string link_native_preparations(const Program& program) {
  Program reduced = program;
  reduced.entries.clear();
  std::vector<int> used;
  std::vector<Kernel> kernels;
  std::vector<std::string> names;
  std::vector<bool> seen(program.kernels.size());
  for (const Preparation& preparation : program.preparations) {
    for_each_step(preparation.function.steps, [&](const Step& step) {
      const auto* launch = std::get_if<Launch>(&step.action);
      if (launch == nullptr || seen[launch->kernel]) return;
      seen[launch->kernel] = true;
      used.push_back(launch->kernel);
      kernels.push_back(program.kernels[launch->kernel]);
      // The other machine's panels do not fit this one's tiles; the indices still find each
      // element.
      for (Stage& stage : kernels.back().stages) stage.panel = 0;
      names.push_back(concat("k", launch->kernel));
    });
  }

  const Target native = find_target("native");
  cpu::CompiledKernels compiled = cpu::compile_kernels(kernels, names, native);
  std::vector<cpu::KernelInterface> interfaces(program.kernels.size());
  for (size_t i = 0; i < used.size(); ++i) interfaces[used[i]] = compiled.interfaces[i];
  const cpu::WeightLayout no_weights{.stored = Ints(program.stored.size(), -1)};
  compiled.objects.push_back(cpu::compile_host(reduced, interfaces, no_weights, "{}", native));
  return link_library(compiled.objects, 0, native);
}

}  // namespace tensmith
