// The one instance of a model with state. Python's threads take turns on it, and it follows its
// inputs from GPU to GPU.
#pragma once

#include <atomic>
#include <mutex>
#include <thread>

#include "python/instance.h"
#include "python/signal_poll.h"

namespace tensmith::python {

// Work on an instance, without the GIL. The poll is null for a signal handler that reads the state.
using InstanceAction =
    absl::FunctionRef<TensmithStatus(TensmithInstance*, SignalPoll*, TensmithError*)>;

// Call the methods with the GIL held.
class StatefulInstance {
 public:
  enum class Use : uint8_t { reads_state, changes_state };

  StatefulInstance(const Model& model, int32_t gpu);

  TensmithStatus in_turn(Use use, InstanceAction action, int32_t gpu, TensmithError& error);
  // Takes the weights of another model of its library, and keeps the state.
  void switch_to(const Model& model);

 private:
  struct Turn {
    int fork_generation = python::fork_generation();
    std::timed_mutex mutex;
    std::atomic<std::thread::id> holder;
  };

  void move_to(int32_t gpu);

  std::shared_ptr<Turn> turn_ = std::make_shared<Turn>();  // guards the rest
  Model model_;
  Instance instance_;
  int32_t gpu_;  // or `kAnywhere`, if that is not known
};

}  // namespace tensmith::python
