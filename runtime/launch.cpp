// Runs kernels for generated code: gathers launches into a batch, gives each thread its scratch
// memory, hands the batch to the pool, and asks the host now and then whether to go on.
#include "runtime/call.h"
#include "runtime/status.h"

namespace tensmith::runtime {
namespace {

constexpr int64_t note_bytes = 128;  // a pair of cache lines, which no other thread touches

// Results must not depend on whether the thread that took a task flushes denormals, as hosts often
// set theirs to, or on its rounding mode.
class DefaultFloatMode {
 public:
  DefaultFloatMode() : saved_(read()) {
    if (differs()) write(standard);
  }
  ~DefaultFloatMode() {
    if (differs()) write(saved_);
  }

 private:
#ifdef __x86_64__
  static constexpr uint64_t standard = 0x1f80;
  static constexpr uint64_t sticky_flags = 0x3f;
  static uint64_t read() { return __builtin_ia32_stmxcsr(); }
  static void write(uint64_t mode) { __builtin_ia32_ldmxcsr(static_cast<uint32_t>(mode)); }
#else
  static constexpr uint64_t standard = 0;
  static constexpr uint64_t sticky_flags = 0;
  static uint64_t read() {
    uint64_t mode = 0;
    asm volatile("mrs %0, fpcr" : "=r"(mode));
    return mode;
  }
  static void write(uint64_t mode) { asm volatile("msr fpcr, %0" : : "r"(mode)); }
#endif
  bool differs() const { return (saved_ & ~sticky_flags) != standard; }

  uint64_t saved_;
};

// A launch this long gains nothing from company.
constexpr int64_t solitary_cycles = 2'000'000;

// A poll takes up to 100 cycles. Estimates can be far too low, so launches are counted too.
constexpr int64_t cycles_per_poll = 200'000;
constexpr int64_t most_launches_per_poll = 16;

bool is_poll_due(Call& call, int64_t cycles) {
  constexpr int64_t least = cycles_per_poll / most_launches_per_poll;
  if (cycles < cycles_per_poll) {
    call.cycles_since_poll += cycles > least ? cycles : least;
    if (call.cycles_since_poll < cycles_per_poll) return false;
  }
  call.cycles_since_poll = 0;
  return true;
}

// The pool counts a batch in equal parts of its cycles. Gives the launch's task at such a position.
int64_t task_at(const Batch& batch, const Batch::Launch& launch, int64_t cycles_before,
                int64_t position) {
  if (batch.count == 1) return position;
  if (position == batch.tasks) return launch.tasks;
  const auto real = [](int64_t number) { return static_cast<double>(number); };
  double cycles = (real(position) * real(batch.cycles) / real(batch.tasks)) - real(cycles_before);
  if (cycles >= real(launch.cycles)) return launch.tasks;
  auto halves = static_cast<int64_t>(2 * cycles * real(launch.tasks) / real(launch.cycles));
  return cycles <= 0 ? 0 : (halves + 1) / 2;
}

// Notes that the thread takes the batch's launch, and tells whether it also did last.
bool resumes_launch(const Batch& batch, int64_t launch, int32_t thread) {
  if (batch.scratch_stride == 0) return false;
  auto& last = *reinterpret_cast<int64_t*>(batch.scratch - (thread + 1) * note_bytes);
  const int64_t before = last;
  last = batch.number * Batch::capacity + launch;
  return last == before;
}

void run_tasks(void* job, int64_t begin, int64_t end, int32_t thread) {
  auto& batch = *static_cast<Batch*>(job);
  __builtin_prefetch(batch.launches[0].arguments);
  DefaultFloatMode mode;
  int64_t cycles_before = 0;
  for (int64_t i = 0; i < batch.count; cycles_before += batch.launches[i++].cycles) {
    const Batch::Launch& launch = batch.launches[i];
    int64_t first = task_at(batch, launch, cycles_before, begin);
    int64_t last = task_at(batch, launch, cycles_before, end);
    if (first == last) continue;
    int64_t fault[3] = {};
    launch.kernel(launch.arguments, first, last, batch.scratch + thread * batch.scratch_stride,
                  fault, resumes_launch(batch, i, thread));
    const LaunchDescriptor* none = nullptr;
    if (fault[0] != 0 && __atomic_compare_exchange_n(&batch.faulty, &none, launch.descriptor, false,
                                                     __ATOMIC_RELAXED, __ATOMIC_RELAXED)) {
      __builtin_memcpy(batch.fault, fault, sizeof fault);
    }
  }
}

TensmithStatus add_to_batch(Call& call, Batch::Launch launch, int64_t scratch_bytes) {
  Batch& batch = call.batch;
  if (launch.cycles < 1) launch.cycles = 1;
  batch.launches[batch.count++] = launch;
  batch.tasks += launch.tasks;
  batch.cycles += launch.cycles;
  if (scratch_bytes == 0) return TENSMITH_OK;
  // Prefetchers run ahead within a page, and would take lines from a neighbouring thread.
  constexpr int64_t page = 4096;
  int64_t threads = call.context.pool->threads;
  int64_t notes = round_up(threads * note_bytes, page);
  int64_t all_scratch = -1;
  if (scratch_bytes > 0 && scratch_bytes < INT64_MAX / 2 / threads) {
    int64_t stride = round_up(scratch_bytes, page) + page;
    if (stride > batch.scratch_stride) batch.scratch_stride = stride;
    all_scratch = notes + batch.scratch_stride * threads;
  }
  Temporaries& own = *call.temporaries;
  const int64_t capacity = own.scratch.capacity;
  char* memory = reserve_on_host(call, own.scratch, all_scratch);
  if (!memory) return call.status;
  if (own.scratch.capacity != capacity || own.scratch_threads != threads) {
    __builtin_memset(memory, 0, notes);
    own.scratch_threads = threads;
  }
  batch.scratch = memory + notes;
  return call.status;
}

TensmithStatus run_batch(Call& call) {
  Batch& batch = call.batch;
  if (batch.count == 0) return TENSMITH_OK;
  const TensmithPool& pool = *call.context.pool;
  batch.number = ++call.temporaries->batches;
  pool.run(pool.self, run_tasks, &batch, batch.tasks, batch.cycles);
  batch.count = batch.tasks = batch.cycles = batch.scratch_stride = 0;
  if (!batch.faulty) return TENSMITH_OK;

  call.status = index_fault(call.error, *batch.faulty, batch.fault);
  return call.status;
}

}  // namespace

TensmithStatus index_fault(TensmithError* error, const LaunchDescriptor& launch,
                           const int64_t* fault) {
  Failure failure(error, TENSMITH_INDEX_OUT_OF_RANGE);
  failure << "index " << fault[1] << " is out of range for size " << fault[2];
  const char* origin = launch.fault_origins[fault[0] - 1];
  if (*origin) failure << "\n  in " << origin;
  return failure;
}

int64_t tensmith_host_poll(Frame* frame) {
  Call& call = as_call(frame);
  const TensmithPoll* poll = call.context.poll;
  if (!poll) return TENSMITH_OK;
  UndoLog& undo = call.temporaries->undo;
  undo.is_paused = true;
  const bool stops = poll->should_stop(poll->self) != 0;
  undo.resume();
  if (!stops) return TENSMITH_OK;
  call.status = Failure(call.error, TENSMITH_INTERRUPTED) << "the call was interrupted";
  return call.status;
}

void tensmith_host_commit(Frame* frame) { as_call(frame).context.poll = nullptr; }

int64_t tensmith_host_launch(Frame* frame, KernelFunction kernel, const int64_t* arguments,
                             int64_t tasks, int64_t scratch_bytes, int64_t cycles,
                             const LaunchDescriptor* descriptor, int64_t flops, int64_t bytes,
                             int64_t joins_next) {
  Call& call = as_call(frame);
  if (tasks <= 0) return joins_next != 0 ? TENSMITH_OK : run_batch(call);
  if (is_poll_due(call, cycles) && tensmith_host_poll(frame)) return call.status;
  bool solitary = cycles >= solitary_cycles;
  if (solitary && run_batch(call)) return call.status;
  if (add_to_batch(call, {kernel, arguments, tasks, cycles, descriptor}, scratch_bytes)) {
    return call.status;
  }
  if (const TensmithObserver* observer = call.context.observer) {
    TensmithLaunchInfo info{descriptor->kernel, descriptor->nodes, descriptor->node_count, flops,
                            bytes};
    observer->begin(observer->self, &info);
    TensmithStatus status = run_batch(call);
    observer->end(observer->self, &info);
    return status;
  }
  bool waits = joins_next != 0 && !solitary && call.batch.count < Batch::capacity;
  return waits ? TENSMITH_OK : run_batch(call);
}

}  // namespace tensmith::runtime
