// Lets other Python threads run while this one is in native code.
//
// At exit, Python ends a daemon thread that asks for the GIL by unwinding its stack, which aborts
// the process if it meets a destructor such as that of nanobind's guard. Here the thread sleeps.
#pragma once

#include <nanobind/nanobind.h>

#include <thread>

namespace tensmith::python {

class ReleasedGil {
 public:
  ReleasedGil() : state_(PyEval_SaveThread()) {}
  ReleasedGil(const ReleasedGil&) = delete;
  ReleasedGil& operator=(const ReleasedGil&) = delete;
  ~ReleasedGil() { take_back(); }

  // Runs Python's signal handlers, and throws what they raise. Does nothing on another thread.
  void check_signals();

  // `action` must not throw.
  template <class Action>
  void with_gil(Action action) {
    take_back();
    action();
    state_ = PyEval_SaveThread();
  }

 private:
  void take_back();

  PyThreadState* state_;
  std::thread::id thread_ = std::this_thread::get_id();
};

}  // namespace tensmith::python
