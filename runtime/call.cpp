#include "runtime/call.h"

#include "runtime/pool.h"
#include "runtime/status.h"

namespace tensmith::runtime {
namespace {

Call& as_call(Frame* frame) { return *static_cast<Call*>(frame); }

char* reserve(Call& call, Block& block, int64_t bytes) {
  if (bytes < 0) {
    call.status = Failure(call.error) << "the sizes of this call make a tensor of impossible size";
    return nullptr;
  }
  char* data = block.reserve(bytes);
  if (!data) call.status = out_of_memory(call.error, bytes);
  return data;
}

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

struct Fault {
  int64_t number_plus_one;
  int64_t index;
  int64_t extent;
};

// One cache line, which workers only read unless they meet a fault.
struct alignas(block_alignment) Launch {
  KernelFunction kernel;
  const int64_t* arguments;
  char* scratch;
  int64_t scratch_stride;
  Fault fault;
  bool faulted;
};

void run_tasks(void* job, int64_t begin, int64_t end, int32_t thread) {
  auto& launch = *static_cast<Launch*>(job);
  __builtin_prefetch(launch.arguments);
  int64_t fault[3] = {};
  DefaultFloatMode mode;
  launch.kernel(launch.arguments, begin, end, launch.scratch + thread * launch.scratch_stride,
                fault);
  if (fault[0] != 0 && !__atomic_exchange_n(&launch.faulted, true, __ATOMIC_RELAXED)) {
    launch.fault = {fault[0], fault[1], fault[2]};
  }
}

}  // namespace

bool Temporaries::reserve_arena(int64_t blocks) {
  arena = zeroed<Block>(blocks);
  arena_blocks = arena ? blocks : 0;
  return arena != nullptr;
}

void Temporaries::clear() {
  workspace.clear();
  scratch.clear();
  for (int64_t block = 0; block < arena_blocks; ++block) arena[block].clear();
  free(arena);
  *this = {};
}

TensmithStatus resolve_context(const TensmithContext* given, TensmithContext& resolved,
                               TensmithError* error) {
  resolved = {};
  if (given) {
    constexpr size_t without_observer = offsetof(TensmithContext, observer);
    if (given->size < without_observer) {
      return Failure(error) << "set the context's `size` to sizeof(TensmithContext)";
    }
    __builtin_memcpy(&resolved, given, without_observer);
    if (given->size >= without_observer + sizeof(void*)) resolved.observer = given->observer;
  }
  if (!resolved.pool) resolved.pool = shared_pool();
  const TensmithPool& pool = *resolved.pool;
  if (pool.size < sizeof pool || pool.threads < 1 || !pool.run) {
    return Failure(error) << "the context's pool needs its `size`, `threads` and `run`";
  }
  const TensmithAllocator* allocator = resolved.allocator;
  if (allocator &&
      (allocator->size < sizeof *allocator || !allocator->allocate || !allocator->release)) {
    return Failure(error) << "the context's allocator needs its `size`, `allocate` and `release`";
  }
  const TensmithObserver* observer = resolved.observer;
  if (observer && (observer->size < sizeof *observer || !observer->begin || !observer->end)) {
    return Failure(error) << "the context's observer needs its `size`, `begin` and `end`";
  }
  if (reinterpret_cast<uintptr_t>(resolved.workspace) % block_alignment != 0) {
    return Failure(error) << "the context's workspace is not aligned to 64 bytes";
  }
  return TENSMITH_OK;
}

TensmithStatus run_preparation(const PreparationDescriptor& preparation, void* const* stored,
                               const TensmithContext* context, TensmithError* error) {
  Temporaries temporaries{};
  Call call{};
  call.stored = stored;
  call.temporaries = &temporaries;
  call.error = error;
  call.owner = stored[preparation.result];
  call.provide_output = [](Call& self, int64_t, const int64_t*) { return self.owner; };
  if (TensmithStatus status = resolve_context(context, call.context, error)) return status;
  call.context.workspace = nullptr;
  call.context.observer = nullptr;
  if (!temporaries.reserve_arena(preparation.arena_blocks)) {
    return out_of_memory(error, sizeof(Block));
  }
  preparation.run(&call);
  temporaries.clear();
  return call.status;
}

void* tensmith_host_workspace(Frame* frame, int64_t bytes) {
  Call& call = as_call(frame);
  call.temporaries->workspace_needed = bytes;
  if (!call.context.workspace || bytes < 0) {
    return reserve(call, call.temporaries->workspace, bytes);
  }
  if (static_cast<size_t>(bytes) <= call.context.workspace_bytes) return call.context.workspace;
  call.status = Failure(call.error)
                << "this call needs a workspace of " << bytes << " bytes, but the context has "
                << static_cast<int64_t>(call.context.workspace_bytes);
  return nullptr;
}

void* tensmith_host_arena(Frame* frame, int64_t block, int64_t bytes) {
  Call& call = as_call(frame);
  return reserve(call, call.temporaries->arena[block], bytes);
}

void* tensmith_host_output(Frame* frame, int64_t position_among_returned, const int64_t* sizes) {
  Call& call = as_call(frame);
  return call.provide_output(call, position_among_returned, sizes);
}

int64_t tensmith_host_launch(Frame* frame, KernelFunction kernel, const int64_t* arguments,
                             int64_t tasks, int64_t scratch_bytes, int64_t cycles,
                             const LaunchDescriptor* descriptor, int64_t flops, int64_t bytes) {
  if (tasks <= 0) return TENSMITH_OK;
  Call& call = as_call(frame);
  const TensmithPool& pool = *call.context.pool;
  Launch launch{.kernel = kernel, .arguments = arguments};
  if (scratch_bytes != 0) {
    // Prefetchers run ahead within a page, and would take lines from a neighbouring thread.
    constexpr int64_t page = 4096;
    int64_t all_scratch = -1;
    if (scratch_bytes > 0 && scratch_bytes < INT64_MAX / 2 / pool.threads) {
      launch.scratch_stride = round_up(scratch_bytes, page) + page;
      all_scratch = launch.scratch_stride * pool.threads;
    }
    launch.scratch = reserve(call, call.temporaries->scratch, all_scratch);
    if (!launch.scratch) return call.status;
  }
  const TensmithObserver* observer = call.context.observer;
  TensmithLaunchInfo info;
  if (observer) {
    info = {descriptor->kernel, descriptor->nodes, descriptor->node_count, flops, bytes};
    observer->begin(observer->self, &info);
  }
  pool.run(pool.self, run_tasks, &launch, tasks, cycles);
  if (observer) observer->end(observer->self, &info);
  if (!launch.faulted) return TENSMITH_OK;

  Failure failure(call.error, TENSMITH_INDEX_OUT_OF_RANGE);
  failure << "index " << launch.fault.index << " is out of range for size " << launch.fault.extent;
  const char* origin = descriptor->fault_origins[launch.fault.number_plus_one - 1];
  if (*origin) failure << "\n  in " << origin;
  call.status = failure;
  return call.status;
}

void tensmith_host_fail(Frame* frame, int64_t status, const char* message, const int64_t* numbers,
                        int64_t number_count) {
  Call& call = as_call(frame);
  Failure failure(call.error, static_cast<TensmithStatus>(status));
  for (int64_t used = 0; *message; ++message) {
    if (*message == number_mark && used < number_count) {
      failure << numbers[used++];
    } else {
      failure << *message;
    }
  }
  call.status = failure;
}

}  // namespace tensmith::runtime
