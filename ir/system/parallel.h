// Shares the compiler's own work among threads.
#pragma once

#include <absl/functional/function_ref.h>

#include <functional>
#include <optional>

namespace tensmith {

// One thread's way to the tasks.
class Tasks {
 public:
  virtual ~Tasks() = default;
  // Counts the thread's last task as done. Gives none at the end, or once a thread has thrown.
  virtual std::optional<size_t> next() = 0;
};

size_t usable_cores();

// Runs `work` on up to `threads` threads, this one included, and passes on the first exception.
// Only this thread calls `progress`, which may be empty, since it may run the caller's code.
void share_among_threads(size_t count, size_t threads,
                         const std::function<void(size_t done, size_t total)>& progress,
                         absl::FunctionRef<void(Tasks&)> work);

}  // namespace tensmith
