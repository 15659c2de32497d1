#include "python/signal_poll.h"

#include <unistd.h>

#include <ctime>

namespace tensmith::python {
namespace {

// Taking the GIL from a busy thread takes 5 ms.
constexpr int64_t kIntervalMs = 100;

int64_t coarse_milliseconds() {
  timespec time{};
  clock_gettime(CLOCK_MONOTONIC_COARSE, &time);
  return (time.tv_sec * 1000) + (time.tv_nsec / 1'000'000);
}

}  // namespace

SignalPoll::SignalPoll(ReleasedGil& released, const ForkGuard* guard)
    : TensmithPoll{sizeof(TensmithPoll), this,
                   [](void* poll) -> int32_t {
                     return static_cast<SignalPoll*>(poll)->should_stop_now() ? 1 : 0;
                   }},
      released_(released),
      guard_(guard) {}

bool SignalPoll::should_stop_now() noexcept {
  if (guard_ != nullptr) guard_->allow_fork();
  const int64_t now = coarse_milliseconds();
  if (now < due_ms_) return false;
  // Only the main thread runs handlers.
  if (std::exchange(due_ms_, now + kIntervalMs) == 0 || gettid() != getpid()) return false;
  try {
    released_.check_signals();
    return false;
  } catch (...) {
    raised_ = std::current_exception();
    return true;
  }
}

}  // namespace tensmith::python
