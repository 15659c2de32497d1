#include "passes/fusion/batch_launches.h"

#include <absl/container/flat_hash_set.h>

#include <algorithm>

namespace tensmith::fusion {
namespace {

// The buffers of a batch are alive together, so a longer one would cost memory for little gain.
constexpr size_t kMaxLaunches = 16;

class Batcher {
 public:
  Batcher(const Function& function, const std::vector<Kernel>& kernels)
      : function_(function), kernels_(kernels) {}

  // An allocation or a save goes ahead of the open batch, whose launches then follow one another.
  Steps run(Steps steps) {
    for (Step& step : steps) {
      if (auto* launch = std::get_if<Launch>(&step.action)) {
        add(std::move(*launch));
        continue;
      }
      if (!can_go_ahead(step)) close();
      if (const auto* save = std::get_if<Save>(&step.action)) saved_ = save->input;
      for (Steps* inner : nested_steps(step)) descend(*inner);
      done_.push_back(std::move(step));
    }
    close();
    return std::move(done_);
  }

 private:
  void descend(Steps& steps) const { steps = Batcher(function_, kernels_).run(std::move(steps)); }

  bool can_go_ahead(const Step& step) const {
    const auto* save = std::get_if<Save>(&step.action);
    if (save == nullptr) return std::holds_alternative<Allocate>(step.action);
    return !written_.contains(save->input) && !written_.contains(save->places);
  }

  void add(Launch launch) {
    const std::vector<int> written = written_by(launch, kernels_[launch.kernel]);
    const auto awaits_write = [&](int buffer) { return written_.contains(buffer); };
    // Unless it was saved, an input changes only once nothing can fail any more.
    const auto awaits_use = [&](int buffer) {
      return used_.contains(buffer) || (may_fail_ && saved_ != buffer &&
                                        function_.buffers[buffer].home == Buffer::Home::input);
    };
    if (open_.size() == kMaxLaunches || std::ranges::any_of(launch.buffers, awaits_write) ||
        std::ranges::any_of(written, awaits_use)) {
      close();
    }
    used_.insert(launch.buffers.begin(), launch.buffers.end());
    written_.insert(written.begin(), written.end());
    may_fail_ |= !launch.faults.empty();
    saved_.reset();
    if (!open_.empty()) open_.back().joins_next = true;
    open_.push_back(std::move(launch));
  }

  void close() {
    for (Launch& launch : std::exchange(open_, {})) done_.push_back({std::move(launch)});
    used_.clear();
    written_.clear();
    may_fail_ = false;
  }

  const Function& function_;
  const std::vector<Kernel>& kernels_;
  Steps done_;
  std::vector<Launch> open_;
  absl::flat_hash_set<int> used_;  // by the open batch, like the next two
  absl::flat_hash_set<int> written_;
  bool may_fail_ = false;
  std::optional<int> saved_;  // the input that the next launch may write
};

}  // namespace

void batch_launches(Function& function, const std::vector<Kernel>& kernels) {
  function.steps = Batcher(function, kernels).run(std::move(function.steps));
}

}  // namespace tensmith::fusion
