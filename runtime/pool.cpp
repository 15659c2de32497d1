// A launch is cut into one contiguous share per thread, so that a thread meets the same data in
// kernel after kernel. A share is a few units. Its owner claims them from the front, half of the
// rest at a time, and idle threads claim from the back. Nobody waits for a thread, only for units.
//
// Crossing cores costs 50 to 100 ns per cache line, so a launch touches few of them: the caller
// writes one line, and each share is a single word that needs no resetting.
#include "runtime/pool.h"

#include <linux/futex.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "runtime/thread_count.h"

// pthread_atfork is not in libc.so; it is a static wrapper around the first of these.
// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming)
extern "C" int __register_atfork(void (*prepare)(), void (*parent)(), void (*child)(), void* owner);
extern "C" void __cxa_finalize(void* owner);
// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming)

namespace tensmith::runtime {
namespace {

constexpr int line_pair = 128;  // processors fetch cache lines in pairs
// Handing work over and learning that it is done takes about 1500 cycles.
constexpr int64_t min_share_cycles = 4000;
constexpr int64_t min_unit_cycles = 6000;
constexpr int64_t max_units = 16;
// Longer than the usual wait between two kernels. Beyond it, other threads get the core if they
// want it, which keeps an oversubscribed machine moving.
constexpr int64_t yield_after_ns = 20'000;
constexpr int64_t sleep_after_ns = 1'000'000;  // back-to-back calls find the workers awake

// Announces a launch. All that a thread needs before its first claim is in this one word.
struct Ticket {
  uint64_t launch : 46;
  uint64_t shares : 12;
  uint64_t units : 6;  // per share
};

// A share whose `launch` is not the ticket's is untouched: all its units are still to be claimed.
struct Progress {
  uint64_t launch : 46;
  uint64_t front : 6;  // the units in [front, back) are unclaimed
  uint64_t back : 6;
  uint64_t done : 6;
};

struct alignas(line_pair) Share {
  uint64_t progress;
};

struct Pool {
  // The caller writes this line once per launch, and workers spin on it.
  alignas(line_pair) uint64_t ticket;
  TensmithWork work;
  void* job;
  int64_t tasks;

  alignas(line_pair) uint32_t alarm;  // the futex that idle workers sleep on
  bool any_asleep;
  bool stopping;

  alignas(line_pair) bool busy;  // held by the caller; guards the rest of this group
  bool started;
  int32_t worker_count;
  uint64_t launches;
  pthread_t workers[max_threads];

  Share shares[max_threads];
};

void run(void* self, TensmithWork work, void* job, int64_t tasks, int64_t cycles);

Pool pool;
TensmithPool interface = {sizeof(TensmithPool), nullptr, 0, run};  // `shared_pool` counts threads

template <class Fields>
Fields load(const uint64_t& word) {
  return __builtin_bit_cast(Fields, __atomic_load_n(&word, __ATOMIC_ACQUIRE));
}

template <class Fields>
uint64_t bits(Fields fields) {
  return __builtin_bit_cast(uint64_t, fields);
}

int64_t min(int64_t a, int64_t b) { return a < b ? a : b; }

// One wait loop's patience.
class Spinner {
 public:
  // Pauses briefly, and returns about how long this loop has waited.
  int64_t spin() {
#ifdef __x86_64__
    __builtin_ia32_pause();
#else
    asm volatile("isb");
#endif
    if (++spins_ % spins_per_look != 0) return waited_;
    timespec time{};
    clock_gettime(CLOCK_MONOTONIC, &time);
    int64_t now = time.tv_sec * 1'000'000'000 + time.tv_nsec;
    if (spins_ == spins_per_look) start_ = now;
    waited_ = now - start_;
    if (waited_ > yield_after_ns) sched_yield();
    return waited_;
  }

 private:
  static constexpr int64_t spins_per_look = 256;
  int64_t spins_ = 0;
  int64_t start_ = 0;
  int64_t waited_ = 0;
};

void run_units(Ticket ticket, int64_t first, int64_t last, int32_t thread) {
  auto units = static_cast<int64_t>(ticket.shares) * static_cast<int64_t>(ticket.units);
  int64_t each = pool.tasks / units;
  int64_t rest = pool.tasks % units;
  pool.work(pool.job, each * first + rest * first / units, each * last + rest * last / units,
            thread);
}

// Claims and runs units of a share until none is left. A thread that comes late, with the ticket of
// a finished launch, claims nothing; so after a claim the pool's job is the ticket's.
void drain(Ticket ticket, int32_t share, int32_t thread) {
  uint64_t& word = pool.shares[share].progress;
  while (true) {
    auto seen = load<Progress>(word);
    Progress next = seen;
    if (seen.launch != ticket.launch) {
      if (load<Ticket>(pool.ticket).launch != ticket.launch) return;
      next = {ticket.launch, 0, ticket.units, 0};
    }
    uint64_t count = (next.back - next.front + 1) / 2;
    if (count == 0) return;
    uint64_t first = share == thread ? next.front : next.back - count;
    if (share == thread) {
      next.front += count;
    } else {
      next.back -= count;
    }
    uint64_t expected = bits(seen);
    if (!__atomic_compare_exchange_n(&word, &expected, bits(next), false, __ATOMIC_ACQ_REL,
                                     __ATOMIC_RELAXED)) {
      continue;
    }
    auto unit = share * static_cast<int64_t>(ticket.units) + static_cast<int64_t>(first);
    run_units(ticket, unit, unit + static_cast<int64_t>(count), thread);
    __atomic_fetch_add(&word, bits(Progress{0, 0, 0, count}), __ATOMIC_RELEASE);
  }
}

void take_part(Ticket ticket, int32_t thread) {
  auto shares = static_cast<int32_t>(ticket.shares);
  for (int32_t share = thread; share < shares; ++share) drain(ticket, share, thread);
  for (int32_t share = 0; share < thread; ++share) drain(ticket, share, thread);
}

void sleep_unless_changed(uint64_t ticket) {
  uint32_t alarm = __atomic_load_n(&pool.alarm, __ATOMIC_SEQ_CST);
  __atomic_store_n(&pool.any_asleep, true, __ATOMIC_SEQ_CST);
  if (__atomic_load_n(&pool.ticket, __ATOMIC_SEQ_CST) != ticket) return;
  if (__atomic_load_n(&pool.stopping, __ATOMIC_SEQ_CST)) return;
  syscall(SYS_futex, &pool.alarm, FUTEX_WAIT_PRIVATE, alarm, nullptr);
}

void wake_workers() {
  __atomic_store_n(&pool.any_asleep, false, __ATOMIC_SEQ_CST);
  __atomic_fetch_add(&pool.alarm, 1, __ATOMIC_SEQ_CST);
  syscall(SYS_futex, &pool.alarm, FUTEX_WAKE_PRIVATE, max_threads);
}

void* serve(void* share) {
  auto thread = static_cast<int32_t>(static_cast<Share*>(share) - pool.shares);
  uint64_t served = 0;
  Spinner spinner;
  while (!__atomic_load_n(&pool.stopping, __ATOMIC_RELAXED)) {
    if (auto ticket = load<Ticket>(pool.ticket); bits(ticket) != served) {
      served = bits(ticket);
      if (thread < static_cast<int32_t>(ticket.shares)) take_part(ticket, thread);
      spinner = {};
    } else if (spinner.spin() > sleep_after_ns) {
      sleep_unless_changed(served);
      spinner = {};
    }
  }
  return nullptr;
}

// If a thread cannot be made, the others take its share.
void start_workers() {
  pool.started = true;
  sigset_t all;
  sigset_t previous;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &previous);  // the host's signals are for the host's threads
  int32_t threads = __atomic_load_n(&interface.threads, __ATOMIC_RELAXED);
  for (int32_t count = 0; count + 1 < threads; ++count) {
    if (pthread_create(&pool.workers[count], nullptr, serve, &pool.shares[count + 1]) != 0) break;
    __atomic_store_n(&pool.worker_count, count + 1, __ATOMIC_RELEASE);
  }
  pthread_sigmask(SIG_SETMASK, &previous, nullptr);
}

void run(void* /*self*/, TensmithWork work, void* job, int64_t tasks, int64_t cycles) {
  if (tasks <= 0) return;
  int32_t threads = __atomic_load_n(&interface.threads, __ATOMIC_RELAXED);
  int64_t shares = min(min(threads, tasks), cycles / min_share_cycles);
  if (shares < 2 || __atomic_exchange_n(&pool.busy, true, __ATOMIC_ACQUIRE)) {
    work(job, 0, tasks, 0);
    return;
  }
  if (!pool.started) start_workers();

  int64_t units = min(min(max_units, tasks / shares), 1 + cycles / shares / min_unit_cycles);
  Ticket ticket{++pool.launches, static_cast<uint64_t>(shares), static_cast<uint64_t>(units)};
  pool.work = work;
  pool.job = job;
  pool.tasks = tasks;
  // No fence follows: a worker that falls asleep this very moment just misses one launch.
  __atomic_store_n(&pool.ticket, bits(ticket), __ATOMIC_RELEASE);
  if (__atomic_load_n(&pool.any_asleep, __ATOMIC_RELAXED)) wake_workers();

  take_part(ticket, 0);
  Spinner spinner;
  for (int64_t share = 0; share < shares; ++share) {
    while (load<Progress>(pool.shares[share].progress).done != ticket.units) spinner.spin();
  }
  __atomic_store_n(&pool.busy, false, __ATOMIC_RELEASE);
}

// The child of a fork has none of the workers, nor the thread that may have been launching.
void forget_workers() { __builtin_memset(&pool, 0, sizeof pool); }

[[gnu::constructor]] void open_pool() {
  __register_atfork(nullptr, nullptr, forget_workers, &pool);
}

[[gnu::destructor]] void close_pool() {
  __cxa_finalize(&pool);  // withdraws the fork handler
  __atomic_store_n(&pool.stopping, true, __ATOMIC_SEQ_CST);
  int32_t count = __atomic_load_n(&pool.worker_count, __ATOMIC_ACQUIRE);
  if (count > 0) wake_workers();
  for (int32_t worker = 0; worker < count; ++worker) pthread_join(pool.workers[worker], nullptr);
}

}  // namespace

const TensmithPool* shared_pool() {
  if (__atomic_load_n(&interface.threads, __ATOMIC_ACQUIRE) == 0) {
    int32_t unset = 0;
    __atomic_compare_exchange_n(&interface.threads, &unset, thread_count(), false, __ATOMIC_ACQ_REL,
                                __ATOMIC_ACQUIRE);
  }
  return &interface;
}

}  // namespace tensmith::runtime
