#include "python/torch_threads.h"

#include <absl/container/fixed_array.h>
#include <dlfcn.h>
#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <fstream>
#include <sstream>

#include "python/limited_pool.h"

namespace tensmith::python {
namespace {

// Starting and ending a parallel region takes about 10,000 cycles.
constexpr int64_t kLeastSharedCycles = 30'000;
constexpr int64_t kLeastClaimCycles = 10'000;
constexpr int64_t kMostClaims = 16;  // of equal size, per share

// GNU's entry points, which the runtimes of LLVM and Intel have too.
void (*parallel)(void (*body)(void*), void* data, unsigned threads, unsigned flags) = nullptr;
int (*thread_number)() = nullptr;

// Each thread claims half of what is left of its own share, from the front, and then helps the
// others from the back.
class Team {
 public:
  Team(TensmithWork work, void* job, int64_t tasks, int64_t threads, int64_t cycles)
      : work_(work), job_(job), tasks_(tasks), shares_(std::min(threads, tasks)) {
    const int64_t count = std::ssize(shares_);
    units_ = std::min({kMostClaims, tasks / count, 1 + (cycles / count / kLeastClaimCycles)});
    for (Share& share : shares_) share.open = {0, static_cast<int32_t>(units_)};
  }

  void take_part(int32_t thread) {
    const int64_t count = std::ssize(shares_);
    for (int64_t i = 0; i < count; ++i) drain((thread + i) % count, thread);
  }

 private:
  struct alignas(8) Units {
    int32_t front, back;
  };
  struct alignas(128) Share {
    std::atomic<Units> open;
  };

  void drain(int64_t share, int32_t thread) {
    std::atomic<Units>& open = shares_[share].open;
    for (Units seen = open; seen.front < seen.back;) {
      const int32_t count = (seen.back - seen.front + 1) / 2;
      const bool is_own = share == thread;
      const Units rest =
          is_own ? Units{seen.front + count, seen.back} : Units{seen.front, seen.back - count};
      if (!open.compare_exchange_weak(seen, rest)) continue;
      const int64_t first = (share * units_) + (is_own ? seen.front : rest.back);
      work_(job_, task_at(first), task_at(first + count), thread);
      seen = open;
    }
  }

  int64_t task_at(int64_t unit) const {
    const int64_t all = units_ * std::ssize(shares_);
    return (tasks_ / all * unit) + (tasks_ % all * unit / all);
  }

  TensmithWork work_;
  void* job_;
  int64_t tasks_;
  int64_t units_ = 1;
  absl::FixedArray<Share, 16> shares_;
};

void run_on_team(void* self, TensmithWork work, void* job, int64_t tasks, int64_t cycles) {
  const int32_t threads = *static_cast<const int32_t*>(self);
  if (threads == 1 || tasks < 2 || cycles < kLeastSharedCycles) {
    work(job, 0, tasks, 0);
    return;
  }
  Team team(work, job, tasks, threads, cycles);
  // Always all threads, since a smaller team would end the others.
  parallel([](void* data) { static_cast<Team*>(data)->take_part(thread_number()); }, &team, threads,
           0);
}

// The kernel marks a process that was forked and has not called exec since.
bool was_forked() {
  constexpr unsigned kForkedWithoutExec = 0x40;
  constexpr int kFieldsBeforeFlags = 6;
  std::string line;
  std::getline(std::ifstream("/proc/self/stat"), line, '\0');
  std::istringstream fields(line.substr(line.rfind(')') + 1));
  for (int i = 0; i < kFieldsBeforeFlags; ++i) fields >> line;
  unsigned flags = 0;
  return fields >> flags && (flags & kForkedWithoutExec) != 0;
}

}  // namespace

void find_openmp(const std::string& library) {
  void* handle = was_forked() ? nullptr : dlopen(library.c_str(), RTLD_LAZY | RTLD_NOLOAD);
  if (handle == nullptr) return;
  thread_number = reinterpret_cast<decltype(thread_number)>(dlsym(handle, "omp_get_thread_num"));
  if (thread_number == nullptr) return;
  parallel = reinterpret_cast<decltype(parallel)>(dlsym(handle, "GOMP_parallel"));
  pthread_atfork(nullptr, nullptr, [] { parallel = nullptr; });
}

TensmithPool torch_pool(const int32_t& threads) {
  if (parallel == nullptr) return limited_pool(threads);
  return {sizeof(TensmithPool), const_cast<int32_t*>(&threads), threads, run_on_team};
}

}  // namespace tensmith::python
