#include "passes/fusion/pending_launches.h"

#include <algorithm>
#include <utility>

namespace tensmith::fusion {

// A pending launch's number is that of its group, or for a routine the complement of its kernel's.
Launch PendingLaunches::of_group(RowGroup group) { return {.kernel = add_group(std::move(group))}; }

Launch PendingLaunches::of_routine(Launch launch, Kernel kernel) {
  catalog_.choose_kernel(launch, std::move(kernel));
  launch.kernel = ~launch.kernel;
  return launch;
}

void PendingLaunches::finish() {
  make_kernels(function_.steps);
  for (int buffer = 0; buffer < std::ssize(function_.buffers); ++buffer) {
    if (is_local(buffer)) function_.buffers[buffer].type.shape = {0};
  }
}

int PendingLaunches::add_group(RowGroup group) {
  const int number = static_cast<int>(groups_.size());
  for (const Nest& nest : group.nests()) {
    for_each_op(nest.stage, [&](const Op& op) {
      if (is_access(op) && first_user_.emplace(op.buffer, number).first->second != number) {
        shared_.insert(op.buffer);
      }
    });
  }
  groups_.push_back(std::move(group));
  return number;
}

std::pair<Kernel, Launch> PendingLaunches::finish_group(int number) const {
  return groups_[number].finish([this](int buffer) { return is_local(buffer); });
}

// Appends the launch of a group, or those of its pieces if the target rejects it.
void PendingLaunches::append_suited(Steps& steps, int number) {
  if (groups_[number].nests().size() == 1 || options_.keeps_together(finish_group(number).first)) {
    return steps.push_back({Launch{.kernel = number}});
  }
  for (const Nest& nest : groups_[number].nests()) first_user_.erase(nest.buffer);
  std::vector<int> pieces;
  for (RowGroup& piece : groups_[number].pieces()) pieces.push_back(add_group(std::move(piece)));
  for (const int piece : pieces) append_suited(steps, piece);
}

void PendingLaunches::split_unsuited_groups(Steps& steps) {
  for (Step& step : std::exchange(steps, {})) {
    const auto* launch = std::get_if<Launch>(&step.action);
    if (launch != nullptr && launch->kernel >= 0) {
      append_suited(steps, launch->kernel);
    } else {
      steps.push_back(std::move(step));
    }
  }
}

bool PendingLaunches::is_local(int buffer) const {
  const auto user = first_user_.find(buffer);
  return function_.buffers[buffer].home == Buffer::Home::temporary && !shared_.contains(buffer) &&
         user != first_user_.end() && groups_[user->second].nests().size() > 1 &&
         std::ranges::count(groups_[user->second].nests(), buffer, &Nest::buffer) == 1;
}

void PendingLaunches::make_kernels(Steps& steps) {
  if (options_.keeps_together) split_unsuited_groups(steps);
  std::erase_if(steps, [&](const Step& step) {
    const auto* allocate = std::get_if<Allocate>(&step.action);
    return allocate != nullptr && is_local(allocate->buffer);
  });
  for (Step& step : steps) {
    auto* launch = std::get_if<Launch>(&step.action);
    if (launch != nullptr && launch->kernel < 0) {
      launch->kernel = ~launch->kernel;
    } else if (launch != nullptr) {
      auto [kernel, finished] = finish_group(launch->kernel);
      *launch = std::move(finished);
      catalog_.choose_kernel(*launch, std::move(kernel));
    }
    for (Steps* inner : nested_steps(step)) make_kernels(*inner);
  }
}

}  // namespace tensmith::fusion
