#include "codegen/targets.h"
#include "ir/error.h"

namespace tensmith::testing {

// One that this machine cannot run keeps its vector width, register count and caches, but takes
// this machine's instruction set.
std::vector<Target> runnable_targets() {
  const Target native = find_target("native");
  const char* only = std::getenv("TENSMITH_TARGET");
  std::vector<Target> targets;
  for (const char* name : {"x86-64-v2", "x86-64-v3", "x86-64-v4", "aarch64"}) {
    if (only != nullptr && std::string_view(only) != name) continue;
    Target& target = targets.emplace_back(find_target(name));
    // The levels of x86-64 sort by name.
    if (target.architecture == native.architecture && target.cpu <= native.cpu) continue;
    target.architecture = native.architecture;
    target.triple = native.triple;
    target.cpu = native.cpu;
    target.has_fma &= native.has_fma;
  }
  if (targets.empty()) fail("TENSMITH_TARGET names no CPU target");
  return targets;
}

std::unique_ptr<DeviceCall> start_device_call(int /*number*/) { return nullptr; }

}  // namespace tensmith::testing
