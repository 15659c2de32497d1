#include "tools/profile/recorder.h"

namespace tensmith::tools {

Recorder::Recorder(const TensmithPool* pool) : pool_(pool) {
  observer_ = {.size = sizeof observer_, .self = &launches_};
  observer_.begin = [](void* self, const TensmithLaunchInfo* info) noexcept {
    Launch& launch = static_cast<std::vector<Launch>*>(self)->emplace_back(Launch{*info});
    launch.time.start = Clock::now();
  };
  observer_.end = [](void* self, const TensmithLaunchInfo* /*info*/) noexcept {
    static_cast<std::vector<Launch>*>(self)->back().time.end = Clock::now();
  };
  context_ = {.size = sizeof context_, .observer = &observer_};
  if (pool == nullptr) return;
  threads_.resize(pool->threads);
  recording_pool_ = {sizeof recording_pool_, this, pool->threads, run};
  context_.pool = &recording_pool_;
}

void Recorder::clear() {
  launches_.clear();
  for (Thread& thread : threads_) thread.shares.clear();
}

void Recorder::run(void* self, TensmithWork work, void* job, int64_t tasks,
                   int64_t cycles) noexcept {
  struct Recorded {
    TensmithWork work;
    void* job;
    size_t launch;
    Thread* threads;
  };
  const auto record = [](void* context, int64_t begin, int64_t end, int32_t thread) noexcept {
    const Recorded& recorded = *static_cast<Recorded*>(context);
    const Clock::time_point start = Clock::now();
    recorded.work(recorded.job, begin, end, thread);
    recorded.threads[thread].shares.push_back(
        {recorded.launch, end - begin, {start, Clock::now()}});
  };
  Recorder& recorder = *static_cast<Recorder*>(self);
  Recorded recorded{work, job, recorder.launches_.size() - 1, recorder.threads_.data()};
  recorder.pool_->run(recorder.pool_->self, record, &recorded, tasks, cycles);
}

}  // namespace tensmith::tools
