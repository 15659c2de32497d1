// Records when each kernel of a call runs and, on request, what each thread does for it.
#pragma once

#include <vector>

#include "runtime/tensmith_model.h"
#include "tools/timer.h"

namespace tensmith::tools {

class Recorder {
 public:
  struct Launch {
    TensmithLaunchInfo info;
    Interval time;
  };

  // Some tasks of a launch, run by one thread.
  struct Share {
    size_t launch;
    int64_t tasks;
    Interval time;
  };

  struct alignas(128) Thread {  // on cache lines of its own
    std::vector<Share> shares;
  };

  // With a pool, calls run on it and its threads are recorded too, which takes them some time.
  explicit Recorder(const TensmithPool* pool = nullptr);
  Recorder(const Recorder&) = delete;
  Recorder& operator=(const Recorder&) = delete;

  // For the calls that are to be recorded.
  const TensmithContext* context() const { return &context_; }

  const std::vector<Launch>& launches() const { return launches_; }
  const std::vector<Thread>& threads() const { return threads_; }
  void clear();

 private:
  static void run(void* self, TensmithWork work, void* job, int64_t tasks, int64_t cycles) noexcept;

  const TensmithPool* pool_;
  TensmithPool recording_pool_{};
  TensmithObserver observer_{};
  TensmithContext context_{};
  std::vector<Launch> launches_;
  std::vector<Thread> threads_;
};

}  // namespace tensmith::tools
