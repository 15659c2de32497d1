#include "ir/system/parallel.h"

#include <sched.h>

#include <atomic>
#include <exception>
#include <mutex>
#include <thread>
#include <vector>

namespace tensmith {
namespace {

struct Queue {
  size_t count = 0;
  std::atomic<size_t> next = 0;
  std::atomic<size_t> done = 0;
  std::mutex mutex;
  std::exception_ptr failure;
};

class ThreadTasks final : public Tasks {
 public:
  ThreadTasks(Queue& queue, std::function<void(size_t, size_t)> progress)
      : queue_(queue), progress_(std::move(progress)) {}

  std::optional<size_t> next() override {
    if (has_task_) {
      const size_t done = ++queue_.done;
      if (progress_) progress_(done, queue_.count);
    }
    const size_t task = queue_.next++;
    has_task_ = task < queue_.count;
    return has_task_ ? std::optional(task) : std::nullopt;
  }

  void run(absl::FunctionRef<void(Tasks&)> work) {
    try {
      work(*this);
    } catch (...) {
      queue_.next = queue_.count;
      const std::scoped_lock lock(queue_.mutex);
      if (!queue_.failure) queue_.failure = std::current_exception();
    }
  }

 private:
  Queue& queue_;
  std::function<void(size_t, size_t)> progress_;
  bool has_task_ = false;
};

}  // namespace

size_t usable_cores() {
  cpu_set_t cores;
  if (sched_getaffinity(0, sizeof cores, &cores) == 0) return CPU_COUNT(&cores);
  return std::max(std::thread::hardware_concurrency(), 1U);
}

void share_among_threads(size_t count, size_t threads,
                         const std::function<void(size_t done, size_t total)>& progress,
                         absl::FunctionRef<void(Tasks&)> work) {
  Queue queue{.count = count};
  std::vector<std::jthread> helpers;
  try {
    while (helpers.size() + 1 < std::min(threads, count)) {
      helpers.emplace_back([&] { ThreadTasks(queue, nullptr).run(work); });
    }
  } catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch): fewer threads will do
  }
  ThreadTasks(queue, progress).run(work);
  helpers.clear();
  if (queue.failure) std::rethrow_exception(queue.failure);
}

}  // namespace tensmith
