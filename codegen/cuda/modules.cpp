#include "codegen/cuda/modules.h"

#include <algorithm>
#include <numeric>

#include "codegen/cuda/prelude.h"
#include "ir/error.h"
#include "ir/system/parallel.h"

namespace tensmith::cuda {
namespace {

// Starting NVRTC costs as much as a few small kernels do, and threads need batches to share.
constexpr size_t kBatchBytes = 24 << 10;

// The longest texts come first, so that no thread starts one when the others are nearly done.
std::vector<std::string> batches_of(std::span<const std::string> texts) {
  std::vector<size_t> order(texts.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](size_t i) { return std::pair(-std::ssize(texts[i]), i); });
  std::vector<std::string> batches;
  for (const size_t i : order) {
    if (texts[i].empty()) continue;
    if (batches.empty() || batches.back().size() >= kBatchBytes) batches.emplace_back();
    batches.back() += texts[i];
  }
  for (std::string& batch : batches) batch.insert(0, prelude());
  return batches;
}

}  // namespace

std::vector<DeviceCode> compile_modules(std::span<const std::string> texts, const Target& target,
                                        const ModuleOptions& options) {
  const std::vector<std::string> batches = batches_of(texts);
  for (size_t i = 0; options.dump && i < batches.size(); ++i) {
    options.dump(concat("module", i, ".cu"), batches[i]);
  }
  std::vector<DeviceCode> modules(batches.size());
  share_among_threads(batches.size(), usable_cores(), options.progress, [&](Tasks& tasks) {
    while (const std::optional<size_t> i = tasks.next()) {
      modules[*i] = compile_source(batches[*i], target);
    }
  });
  for (size_t i = 0; options.dump && i < modules.size(); ++i) {
    options.dump(concat("module", i, ".ptx"), modules[i].ptx);
  }
  return modules;
}

}  // namespace tensmith::cuda
