// The services that the host code of a model for a GPU calls.
#include "runtime/cuda/copies.h"
#include "runtime/cuda/device_entry.h"
#include "runtime/cuda/residence.h"

namespace tensmith::runtime::cuda {
namespace {

Residence& residence_of(const Call& call) { return *arguments_of(call).instance.residence; }
Queue& queue_of(const Call& call) { return residence_of(call).queue; }

char* reserve(Call& call, Block& block, int64_t bytes) {
  return is_possible(call, bytes) ? queue_of(call).reserve(block, bytes) : nullptr;
}

bool copy(Call& call, char* to, const void* from, int64_t bytes) {
  return copy_bytes(queue_of(call), to, from, bytes);
}

const float* read_handle(Call& call, const float* handle) {
  return static_cast<const float*>(queue_of(call).read(handle, sizeof(float)));
}

// The functions in [begin, end) of a plan.
void record(Queue& queue, const PlanDescriptor& plan, const int64_t* arguments, int64_t begin,
            int64_t end) {
  const auto* grids = reinterpret_cast<const GridSizes*>(arguments + plan.argument_count);
  for (int64_t function = begin; function < end; ++function) {
    const auto [blocks, turns] = grids[function];
    for (int64_t turn = 0; blocks > 0 && turn < turns; ++turn) {
      int64_t* words =
          queue.launch(plan.first_function + function, blocks, plan.argument_count + 2);
      if (!words || (plan.site >= 0 && !queue.expect_fault(plan.site))) return;
      __builtin_memcpy(words, arguments, plan.argument_count * sizeof(int64_t));
      words[plan.argument_count] = queue.fault_address(plan.site);
      words[plan.argument_count + 1] = turn;
    }
  }
}

void run_plan(Residence& residence, const PlanDescriptor& plan, const int64_t* words) {
  Queue& queue = residence.queue;
  queue.begin_step(&plan, residence.joins_next);
  residence.joins_next = plan.joins_next != 0;
  if (plan.blas_functions >= 0) {
    const int64_t functions = plan.own_functions + plan.blas_functions;
    const auto* grids = reinterpret_cast<const GridSizes*>(words + plan.argument_count);
    const auto& sizes = *reinterpret_cast<const BlasSizes*>(grids + functions);
    if (residence.blas.multiply(queue, sizes, words)) {
      return record(queue, plan, words, plan.own_functions, functions);
    }
  }
  record(queue, plan, words, 0, plan.own_functions);
}

// The observer sees the GPU do this work and no other.
template <class Work>
void observe(Call& call, const LaunchDescriptor& launch, int64_t flops, int64_t bytes, Work work) {
  const TensmithObserver* observer = call.context.observer;
  if (!observer) return work();
  constexpr const char* reason = "has an observer, which must wait for each kernel";
  if (!queue_of(call).wait(reason)) return;
  const TensmithLaunchInfo info{launch.kernel, launch.nodes, launch.node_count, flops, bytes};
  observer->begin(observer->self, &info);
  call.context.observer = nullptr;
  work();
  queue_of(call).wait(reason);
  call.context.observer = observer;
  observer->end(observer->self, &info);
}

// Copies of a host step's buffers, side by side in host memory.
class HostCopies {
 public:
  HostCopies(Call& call, int64_t count, const int64_t* bytes)
      : call_(call), count_(count), bytes_(bytes) {}

  // Puts the copies' addresses in place of the buffers'.
  bool download(int64_t* arguments, int64_t operands) {
    constexpr const char* reason = "has a step that runs on the host";
    Queue& queue = queue_of(call_);
    if (queue.refuse_capture(reason)) return false;
    const int64_t table = round_up(count_ * int64_t{sizeof(char*)}, block_alignment);
    int64_t total = table;
    for (int64_t i = 0; i < count_; ++i) total += round_up(bytes_[i], block_alignment);
    char* block = residence_of(call_).staging.reserve(total);
    if (!block) return queue.outcome().out_of_host_memory(total);
    originals_ = reinterpret_cast<char**>(block);
    __builtin_memcpy(block, arguments, count_ * sizeof(char*));
    first_ = block + table;
    for_each([&](int64_t i, char* copy) {
      arguments[i] = reinterpret_cast<int64_t>(copy);
      if (i < operands) queue.download(copy, originals_[i], bytes_[i]);
    });
    return queue.wait(reason) && queue.check_faults();
  }

  // The wait frees the copies for the next step.
  void upload(int64_t operands) const {
    Queue& queue = queue_of(call_);
    for_each([&](int64_t i, const char* copy) {
      if (i >= operands) queue.upload(originals_[i], copy, bytes_[i]);
    });
    queue.wait();
  }

 private:
  template <class Visitor>
  void for_each(Visitor visit) const {
    char* copy = first_;
    for (int64_t i = 0; i < count_; copy += round_up(bytes_[i++], block_alignment)) visit(i, copy);
  }

  Call& call_;
  int64_t count_;
  const int64_t* bytes_;
  char** originals_ = nullptr;
  char* first_ = nullptr;
};

}  // namespace

void* tensmith_device_workspace(Frame* frame, int64_t bytes) {
  return find_workspace(as_call(frame), bytes, reserve);
}

void* tensmith_device_arena(Frame* frame, int64_t block, int64_t bytes) {
  Call& call = as_call(frame);
  return reserve(call, call.temporaries->arena[block], bytes);
}

int64_t tensmith_device_hold(Frame* frame, int64_t block, float* handle, const float* earlier,
                             int64_t kept_bytes, const void* from, int64_t bytes) {
  Call& call = as_call(frame);
  if (earlier) earlier = read_handle(call, earlier);
  if (!call.status && hold(call, block, earlier, kept_bytes, from, bytes, reserve, copy)) {
    const auto number = static_cast<float>(block);
    store(queue_of(call), handle, __builtin_bit_cast(uint32_t, number), sizeof number);
  }
  return call.status;
}

void* tensmith_device_fetch(Frame* frame, const float* handle, int64_t bytes) {
  const float* copy = read_handle(as_call(frame), handle);
  return copy ? tensmith_host_fetch(frame, copy, bytes) : nullptr;
}

int64_t tensmith_device_save(Frame* frame, char* tensor, int64_t tensor_bytes,
                             const int64_t* places, char* to, int64_t runs, int64_t length,
                             int64_t width) {
  Call& call = as_call(frame);
  if (tensor_bytes == 0 || runs == 0 || length == 0) return TENSMITH_OK;
  tensmith_host_commit(frame);
  Queue& queue = queue_of(call);
  SavedRuns* saved = call.temporaries->undo.entries.extend(1);
  if (saved) {
    *saved = {tensor, places, to, runs, length * width, width, queue.recorded_count()};
    copy_runs(queue, *saved, true);
  } else {
    queue.outcome().out_of_host_memory(sizeof(SavedRuns));
  }
  return call.status;
}

int64_t tensmith_device_commit(Frame* frame) {
  Call& call = as_call(frame);
  tensmith_host_commit(frame);
  residence_of(call).is_committed |= queue_of(call).check_faults();
  return call.status;
}

int64_t tensmith_device_copy(Frame* frame, void* to, const void* from, int64_t bytes) {
  Call& call = as_call(frame);
  copy(call, static_cast<char*>(to), from, bytes);
  return call.status;
}

const void* tensmith_device_read(Frame* frame, const void* value, int64_t bytes) {
  return queue_of(as_call(frame)).read(value, bytes);
}

int64_t tensmith_device_launch(Frame* frame, const PlanDescriptor* plan, const int64_t* words,
                               int64_t flops, int64_t bytes) {
  Call& call = as_call(frame);
  if (tensmith_host_poll(frame)) return call.status;
  observe(call, *plan->launch, flops, bytes, [&] { run_plan(residence_of(call), *plan, words); });
  return call.status;
}

int64_t tensmith_device_host_step(Frame* frame, KernelFunction kernel, int64_t* arguments,
                                  int64_t tasks, int64_t scratch_bytes, int64_t cycles,
                                  const LaunchDescriptor* descriptor, int64_t flops, int64_t bytes,
                                  int64_t operands, int64_t buffers, const int64_t* buffer_bytes) {
  Call& call = as_call(frame);
  residence_of(call).joins_next = false;
  if (tasks <= 0) return TENSMITH_OK;
  observe(call, *descriptor, flops, bytes, [&] {
    HostCopies copies(call, buffers, buffer_bytes);
    if (!copies.download(arguments, operands)) return;
    tensmith_host_launch(frame, kernel, arguments, tasks, scratch_bytes, cycles, descriptor, flops,
                         bytes, 0);
    copies.upload(operands);
  });
  return call.status;
}

}  // namespace tensmith::runtime::cuda
