#include "python/fork_guard.h"

#include <atomic>
#include <condition_variable>
#include <mutex>

#include "python/released_gil.h"

namespace nb = nanobind;

namespace tensmith::python {
namespace {

struct Gate {
  std::mutex mutex;
  std::condition_variable changed;
  int working = 0;  // threads with a guard, except those that are forking
  std::atomic<int> forking = 0;
};

// Never destroyed, since daemon threads outlive static objects. A child gets a new one.
Gate* gate = nullptr;
int generation = 0;
thread_local bool has_guard = false;
thread_local bool is_forking = false;  // other hooks of the fork may call models

void enter() {
  if (is_forking) return;
  std::unique_lock lock(gate->mutex);
  gate->changed.wait(lock, [] { return gate->forking == 0; });
  ++gate->working;
}

void leave() {
  if (is_forking) return;
  const std::scoped_lock lock(gate->mutex);
  if (--gate->working == 0) gate->changed.notify_all();
}

void before_fork() {
  const ReleasedGil released;  // the others may need it to get to a safe place
  if (has_guard) leave();
  is_forking = true;
  std::unique_lock lock(gate->mutex);
  ++gate->forking;
  gate->changed.wait(lock, [] { return gate->working == 0; });
}

void after_fork_in_parent() {
  if (!std::exchange(is_forking, false)) return;  // the module was loaded during this fork
  const std::scoped_lock lock(gate->mutex);
  --gate->forking;
  if (has_guard) ++gate->working;
  gate->changed.notify_all();
}

void after_fork_in_child() {
  is_forking = false;
  gate = new Gate{.working = has_guard ? 1 : 0};
  ++generation;
}

}  // namespace

ForkGuard::ForkGuard() : is_outermost_(!std::exchange(has_guard, true)) {
  if (is_outermost_) enter();
}

ForkGuard::~ForkGuard() {
  if (!is_outermost_) return;
  leave();
  has_guard = false;
}

void ForkGuard::allow_fork() const {
  if (!is_outermost_ || gate->forking.load(std::memory_order_relaxed) == 0) return;
  leave();
  enter();
}

void register_fork_hooks() {
  gate = new Gate;
  nb::module_::import_("os").attr("register_at_fork")(
      nb::arg("before") = nb::cpp_function(before_fork),
      nb::arg("after_in_parent") = nb::cpp_function(after_fork_in_parent),
      nb::arg("after_in_child") = nb::cpp_function(after_fork_in_child));
}

int fork_generation() { return generation; }

}  // namespace tensmith::python
