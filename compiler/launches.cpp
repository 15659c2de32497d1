#include "compiler/launches.h"

#include <algorithm>

#include "compiler/identifier.h"
#include "ir/error.h"

namespace tensmith {
namespace {

constexpr size_t kLongestOrigin = 48;

}  // namespace

void for_each_launch(const Function& function, absl::FunctionRef<void(const Launch&)> visit) {
  for_each_step(function.steps, [&](const Step& step) {
    if (const auto* launch = std::get_if<Launch>(&step.action)) visit(*launch);
  });
}

std::vector<bool> kernels_of_entries(const Program& program) {
  std::vector<bool> launched(program.kernels.size());
  for (const Function& entry : program.entries) {
    for_each_launch(entry, [&](const Launch& launch) { launched[launch.kernel] = true; });
  }
  return launched;
}

std::vector<std::string> name_kernels(const Program& program) {
  std::vector<std::string> names(program.kernels.size());
  const auto name_launches = [&](const Function& function, std::string_view role) {
    for_each_launch(function, [&](const Launch& launch) {
      std::string& name = names[launch.kernel];
      if (!name.empty() || launch.origins.empty() || launch.origins.front() == nullptr) return;
      // The end of a path tells more than its start.
      const std::string& node = launch.origins.front()->node;
      name = concat(role, node.substr(node.size() - std::min(node.size(), kLongestOrigin)));
    });
  };
  for (const Function& entry : program.entries) name_launches(entry, "");
  for (const Preparation& each : program.preparations) name_launches(each.function, "prepare_");
  for (size_t i = 0; i < names.size(); ++i) {
    names[i] = to_identifier(concat("k", i, "_", names[i].empty() ? "kernel" : names[i]));
  }
  return names;
}

}  // namespace tensmith
