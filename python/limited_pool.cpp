#include "python/limited_pool.h"

#include <algorithm>

#include "runtime/pool.h"

namespace tensmith::python {
namespace {

// A job in as many parts as it may have threads.
struct PartedJob {
  TensmithWork work;
  void* job;
  int64_t tasks;
  int64_t parts;
};

void run_parts(void* context, int64_t begin, int64_t end, int32_t thread) {
  const auto& [work, job, tasks, parts] = *static_cast<const PartedJob*>(context);
  const auto first_task = [&](int64_t part) {
    return (part * (tasks / parts)) + std::min(part, tasks % parts);
  };
  work(job, first_task(begin), first_task(end), thread);
}

void run_limited(void* self, TensmithWork work, void* job, int64_t tasks, int64_t cycles) {
  const int32_t threads = *static_cast<const int32_t*>(self);
  const TensmithPool& pool = *runtime::shared_pool();
  if (threads == 1) {
    work(job, 0, tasks, 0);
  } else if (threads >= pool.threads || threads >= tasks) {
    pool.run(pool.self, work, job, tasks, cycles);
  } else {
    PartedJob parted = {work, job, tasks, threads};
    pool.run(pool.self, run_parts, &parted, threads, cycles);
  }
}

}  // namespace

TensmithPool limited_pool(const int32_t& threads) {
  return {sizeof(TensmithPool), const_cast<int32_t*>(&threads), runtime::shared_pool()->threads,
          run_limited};
}

}  // namespace tensmith::python
