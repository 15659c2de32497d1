#include "runtime/cuda/queue.h"

#include "runtime/call.h"
#include "runtime/cuda/device_code.h"

namespace tensmith::runtime::cuda {
namespace {

constexpr int64_t fault_words = 3;
constexpr int64_t fault_bytes = fault_words * sizeof(int64_t);
constexpr int64_t most_blocks = INT32_MAX;
// The GPU is idle while the host records, and a graph takes long to build.
constexpr int64_t longest_run = 2048;

constexpr const char* in_host_memory = "has a tensor or a step in host memory";

}  // namespace

bool Queue::create(const Gpu& gpu, Outcome outcome) {
  gpu_ = &gpu;
  const auto create_event = [&](CUevent& kept) {
    CUevent event = nullptr;
    if (outcome(driver.cuEventCreate, &event, CU_EVENT_DISABLE_TIMING)) kept = event;
  };
  create_event(finished_);
  create_event(faults_arrived_);
  const int64_t bytes = code().site_count * fault_bytes;
  void* mailbox = nullptr;
  if (outcome(driver.cuMemAllocHost, &mailbox, bytes + sizeof(int64_t))) {
    mailbox_ = static_cast<int64_t*>(mailbox);
  }
  if (bytes > 0) faults_ = allocate_on_device(bytes, outcome);
  are_faults_stale_ = bytes > 0;
  return static_cast<bool>(outcome);
}

void Queue::await_closed_work() const { driver.cuEventSynchronize.call(finished_); }

void Queue::destroy() {
  if (finished_) {
    await_closed_work();
    driver.cuEventDestroy.call(finished_);
  }
  if (faults_arrived_) driver.cuEventDestroy.call(faults_arrived_);
  if (mailbox_) driver.cuMemFreeHost.call(mailbox_);
  free_on_device(faults_);
  for (const char* block : retired_) free_on_device(block);
  graphs_.destroy_graphs();
}

void Queue::release() {
  graphs_.release();
  retired_.release();
  launches_.release();
  words_.release();
}

// A stream's handle does not tell whether it is the last one: that may have been destroyed. A
// capture can neither wait for an event from outside, nor give one.
bool Queue::open(CUstream stream, const Outcome& outcome) {
  outcome_ = &outcome;
  stream_ = stream;
  has_lost_count_ = false;
  int capture = CU_STREAM_CAPTURE_STATUS_NONE;
  if (!outcome(driver.cuStreamIsCapturing, stream, &capture)) return false;
  is_capturing_ = capture != CU_STREAM_CAPTURE_STATUS_NONE;
  if (is_capturing_) {
    __atomic_store_n(&was_captured_, true, __ATOMIC_RELAXED);
    return true;
  }
  if (!outcome(driver.cuStreamWaitEvent, stream, finished_, 0)) return false;
  if (are_faults_stale_) are_faults_stale_ = !zero(faults_, code().site_count * fault_bytes);
  return static_cast<bool>(outcome);
}

void Queue::close() {
  if (flush() && !is_capturing_) {
    if (uses_host_memory_) wait(in_host_memory);
    outcome()(driver.cuEventRecord, finished_, stream_);
  }
  if (outcome()) return;
  if (!is_capturing_) driver.cuStreamSynchronize.call(stream_);
  are_faults_stale_ |= first_site_ < end_site_;
  launches_.count = words_.count = first_site_ = end_site_ = faulting_launches_ = 0;
  uses_host_memory_ = false;
}

void Queue::begin_step(const void* step, bool joins) {
  step_ = step;
  lane_ = joins ? (lane_ + 1) % lane_count : 0;
  opens_group_ |= !joins;
}

int64_t* Queue::launch(int64_t function, int64_t blocks, int64_t word_count) {
  if (blocks > most_blocks) {
    outcome().fail(TENSMITH_INVALID_ARGUMENT)
        << "the sizes are too large for a GPU: kernel " << code().functions[function].name
        << " would need " << blocks << " blocks";
  }
  if (!outcome() || (launches_.count == longest_run && !flush())) return nullptr;
  int64_t* words = words_.extend(word_count);
  Launch* launch = words ? launches_.extend(1) : nullptr;
  if (!launch) {
    outcome().out_of_host_memory(words_.count * int64_t{sizeof(int64_t)});
    return nullptr;
  }
  *launch = {step_,        static_cast<int32_t>(function), lane_,
             opens_group_, static_cast<uint32_t>(blocks),  words - words_.items,
             word_count};
  opens_group_ = false;
  return words;
}

bool Queue::submit(int64_t begin, int64_t end) {
  const Run run = {launches_.items + begin, end - begin, words_.items};
  const bool succeeded = is_capturing_ ? graphs_.launch_directly(*gpu_, run, stream_, outcome())
                                       : graphs_.launch(*gpu_, run, stream_, outcome());
  if (succeeded) submitted_ += run.count;
  has_lost_count_ |= !succeeded;
  return succeeded;
}

bool Queue::request_faults() {
  return outcome()(driver.cuMemcpyDtoHAsync, mailbox_ + first_site_ * fault_words,
                   fault_address(first_site_), (end_site_ - first_site_) * fault_bytes, stream_) &&
         outcome()(driver.cuEventRecord, faults_arrived_, stream_);
}

bool Queue::flush() {
  if (!outcome()) return false;
  if (faulting_launches_ > 0 && !(submit(0, faulting_launches_) && request_faults())) return false;
  if (!submit(faulting_launches_, launches_.count)) return false;
  launches_.count = words_.count = faulting_launches_ = 0;
  return true;
}

bool Queue::refuse_capture(const char* reason) {
  if (is_capturing_) {
    outcome().fail(TENSMITH_INVALID_ARGUMENT)
        << "the stream is being captured into a graph, but this call " << reason;
  }
  return is_capturing_;
}

bool Queue::wait(const char* reason) {
  if (refuse_capture(reason) || !flush()) return false;
  uses_host_memory_ = false;
  return outcome()(driver.cuStreamSynchronize, stream_);
}

bool Queue::upload(char* to, const void* from, int64_t bytes) {
  if (bytes == 0) return true;
  if (refuse_capture(in_host_memory) || !flush()) return false;
  uses_host_memory_ = true;
  return outcome()(driver.cuMemcpyHtoDAsync, on_device(to), from, bytes, stream_);
}

bool Queue::download(void* to, const char* from, int64_t bytes) {
  if (bytes == 0) return true;
  if (refuse_capture(in_host_memory) || !flush()) return false;
  uses_host_memory_ = true;
  return outcome()(driver.cuMemcpyDtoHAsync, to, on_device(from), bytes, stream_);
}

bool Queue::zero(char* data, int64_t bytes) {
  return bytes == 0 ||
         (flush() && outcome()(driver.cuMemsetD8Async, on_device(data), 0, bytes, stream_));
}

const void* Queue::read(const void* value, int64_t bytes) {
  constexpr const char* reason = "must wait for a value that decides a size, a branch or a loop";
  int64_t* copy = mailbox_ + code().site_count * fault_words;
  const bool arrived = !refuse_capture(reason) &&
                       download(copy, static_cast<const char*>(value), bytes) && wait(reason);
  return arrived && check_faults() ? copy : nullptr;
}

int64_t Queue::fault_address(int64_t site) const {
  return site < 0 ? 0 : static_cast<int64_t>(on_device(faults_)) + site * fault_bytes;
}

bool Queue::expect_fault(int64_t site) {
  if (refuse_capture("must wait to learn whether its indices are in range")) return false;
  if (first_site_ == end_site_ || site < first_site_) first_site_ = site;
  if (site >= end_site_) end_site_ = site + 1;
  faulting_launches_ = launches_.count;
  return true;
}

// The first fault is the cause: later launches have worked on its wrong values.
bool Queue::check_faults() {
  if (first_site_ == end_site_) return static_cast<bool>(outcome());
  if (!flush() || !outcome()(driver.cuEventSynchronize, faults_arrived_)) return false;
  for (int64_t site = first_site_; site < end_site_; ++site) {
    const int64_t* fault = mailbox_ + site * fault_words;
    if (fault[0] == 0) continue;
    TensmithError* error = outcome().error();
    outcome().fail(TENSMITH_INDEX_OUT_OF_RANGE);
    index_fault(error, *code().sites[site], fault);
    return false;
  }
  first_site_ = end_site_ = 0;
  return true;
}

char* Queue::reserve(Block& block, int64_t bytes) {
  if (block.data && bytes <= block.capacity) return block.data;
  constexpr const char* reason = "needs more memory; make it once with these sizes beforehand";
  if (block.data ? !wait(reason) : refuse_capture(reason)) return nullptr;
  int64_t wanted = block.next_capacity(bytes);
  if (block.data && was_captured_) {
    char** place = retired_.extend(1);
    if (!place) {
      outcome().out_of_host_memory(sizeof(char*));
      return nullptr;
    }
    *place = block.data;
  } else if (block.data && !outcome()(driver.cuMemFree, on_device(block.data))) {
    return nullptr;
  }
  block = {};
  // The room to grow is not worth a failure.
  TensmithStatus ignored = TENSMITH_OK;
  if (wanted > bytes) block.data = allocate_on_device(wanted, {ignored, nullptr});
  if (!block.data) block.data = allocate_on_device(wanted = bytes, outcome());
  if (block.data) block.capacity = wanted;
  return block.data;
}

}  // namespace tensmith::runtime::cuda
