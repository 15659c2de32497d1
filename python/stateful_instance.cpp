#include "python/stateful_instance.h"

#include <absl/cleanup/cleanup.h>

#include <algorithm>
#include <chrono>

#include "ir/error.h"
#include "runtime/tensor.h"

namespace tensmith::python {
namespace {

// A thread that waits for its turn answers Ctrl-C this soon.
constexpr std::chrono::milliseconds kSignalInterval{100};

bool has_state_on(const TensmithModel* model, TensmithInstance* instance, int32_t gpu) {
  for (int64_t i = 0; const TensmithTensorInfo* info = tensmith_state(model, i); ++i) {
    TensmithTensor view = {};
    if (tensmith_state_read(instance, info->name, &view, nullptr) != TENSMITH_OK) return false;
    if (view.device == TENSMITH_DEVICE_CUDA) return view.device_index == gpu;
  }
  return false;
}

}  // namespace

StatefulInstance::StatefulInstance(const Model& model, int32_t gpu)
    : model_(model), instance_(create_instance(model, gpu)), gpu_(gpu) {}

void StatefulInstance::move_to(int32_t gpu) {
  if (!has_state_on(model_.get(), instance_.get(), gpu)) {
    Instance moved = create_instance(model_, gpu);
    for (int64_t i = 0; const TensmithTensorInfo* info = tensmith_state(model_.get(), i); ++i) {
      TensmithTensor value = {nullptr, static_cast<int32_t>(info->dtype),
                              static_cast<int32_t>(info->rank), info->sizes};
      std::vector<std::byte> copy(std::max<int64_t>(runtime::dense_bytes(value), 1));
      value.data = copy.data();
      TensmithError error;
      if (tensmith_state_read(instance_.get(), info->name, &value, &error) ||
          tensmith_state_write(moved.get(), info->name, &value, &error)) {
        fail(error.message);
      }
    }
    instance_ = std::move(moved);
  }
  gpu_ = gpu;
}

TensmithStatus StatefulInstance::in_turn(Use use, InstanceAction action, int32_t gpu,
                                         TensmithError& error) {
  if (turn_->fork_generation != fork_generation()) {
    // Its holder may be a thread that this process lacks, stopped where the instance is sound.
    turn_ = std::make_shared<Turn>();
  }
  const std::shared_ptr<Turn> turn = turn_;
  if (turn->holder == std::this_thread::get_id()) {
    // The call that a handler interrupts has not changed the state yet.
    if (use == Use::reads_state) return action(instance_.get(), nullptr, &error);
    fail(
        "a signal handler can read or save the state of a model that it interrupts, but can "
        "neither call the model nor change the state");
  }
  ReleasedGil released;
  std::unique_lock lock(turn->mutex, std::try_to_lock);
  while (!lock && !lock.try_lock_for(kSignalInterval)) released.check_signals();
  turn->holder = std::this_thread::get_id();
  const absl::Cleanup give_up = [&] { turn->holder = std::thread::id(); };
  const ForkGuard guard;
  if (gpu != kAnywhere && gpu != gpu_) move_to(gpu);
  SignalPoll poll(released, &guard);
  const TensmithStatus status = action(instance_.get(), &poll, &error);
  poll.rethrow();
  return status;
}

void StatefulInstance::switch_to(const Model& model) {
  const auto change = [&](TensmithInstance* instance, SignalPoll* /*poll*/, TensmithError* error) {
    const TensmithStatus status = tensmith_instance_switch(instance, model.get(), error);
    if (status == TENSMITH_OK) model_ = model;
    return status;
  };
  TensmithError error;
  if (in_turn(Use::changes_state, change, kAnywhere, error) != TENSMITH_OK) fail(error.message);
}

}  // namespace tensmith::python
