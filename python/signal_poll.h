// Lets Ctrl-C, or any signal whose Python handler raises, stop a long call of a model.
#pragma once

#include <cstdint>
#include <exception>

#include "python/fork_guard.h"
#include "python/released_gil.h"
#include "runtime/tensmith_model.h"

namespace tensmith::python {

// Serves one call, as the `poll` of its context.
class SignalPoll : public TensmithPoll {
 public:
  // A guard's work allows a fork wherever the call could stop.
  explicit SignalPoll(ReleasedGil& released, const ForkGuard* guard = nullptr);

  // Throws what a handler raised, if that stopped the call.
  void rethrow() const {
    if (raised_) std::rethrow_exception(raised_);
  }

  ReleasedGil& released() const { return released_; }

 private:
  bool should_stop_now() noexcept;

  ReleasedGil& released_;
  const ForkGuard* guard_;
  int64_t due_ms_ = 0;  // 0 until the first question
  std::exception_ptr raised_;
};

}  // namespace tensmith::python
