#include "compiler/native_preparations.h"

#include <algorithm>

#include "codegen/cpu/host.h"
#include "compiler/cpu_kernels.h"
#include "compiler/launches.h"
#include "compiler/linking/link.h"
#include "ir/system/host_processor.h"

namespace tensmith {

bool runs_here(const Target& target) {
  const Target native = find_target("native");
  // The levels of x86-64 sort by name.
  return target.architecture == native.architecture && target.cpu <= native.cpu &&
         std::ranges::all_of(target.features, host_has_feature);
}

std::string link_native_preparations(const Program& program) {
  Program reduced = program;
  reduced.entries.clear();
  const Target native = find_target("native");
  cpu::CompiledKernels compiled =
      compile_preparations_and({}, program, name_kernels(program), native);
  const cpu::WeightLayout no_weights{.stored = Ints(program.stored.size(), -1)};
  compiled.objects.push_back(
      cpu::compile_host(reduced, compiled.interfaces, no_weights, "{}", native));
  return link_library(compiled.objects, 0, native);
}

}  // namespace tensmith
