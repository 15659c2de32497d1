#include "python/released_gil.h"

#include <unistd.h>

#include <exception>

namespace tensmith::python {

void ReleasedGil::take_back() {
  struct SleepIfUnwound {
    bool unwound = true;
    ~SleepIfUnwound() {
      if (!unwound) return;
      while (true) pause();
    }
  } guard;
  PyEval_RestoreThread(state_);
  guard.unwound = false;
}

void ReleasedGil::check_signals() {
  if (std::this_thread::get_id() != thread_) return;
  take_back();
  const std::exception_ptr raised =
      PyErr_CheckSignals() == 0 ? nullptr : std::make_exception_ptr(nanobind::python_error());
  state_ = PyEval_SaveThread();
  if (raised) std::rethrow_exception(raised);
}

}  // namespace tensmith::python
