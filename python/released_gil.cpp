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
  std::exception_ptr raised;
  with_gil([&] {
    if (PyErr_CheckSignals() != 0) raised = std::make_exception_ptr(nanobind::python_error());
  });
  if (raised) std::rethrow_exception(raised);
}

}  // namespace tensmith::python
