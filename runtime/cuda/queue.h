// An instance's work on a stream. Launches are recorded, and go to the driver a run at a time: when
// something else must follow them, or the host needs what they give.
#pragma once

#include "runtime/cuda/graphs.h"
#include "runtime/memory.h"

namespace tensmith::runtime::cuda {

// All zeros is a queue that has not been created. Whatever returns false or null has failed, and
// all but `release` need the GPU's context.
class Queue {
 public:
  bool create(const Gpu& gpu, Outcome outcome);
  // Waits for the work under way.
  void destroy();
  void release();

  // Any thread may use these two at any time.
  void await_closed_work() const;
  bool was_captured() const { return __atomic_load_n(&was_captured_, __ATOMIC_RELAXED); }

  // The rest come between these two. The work follows that of the last opening, on whichever
  // stream. After a failure, `close` drops what is recorded, and waits for what is not.
  bool open(CUstream stream, const Outcome& outcome);
  void close();

  Outcome outcome() const { return *outcome_; }
  CUstream stream() const { return stream_; }

  // Starts a step, whose launches run in order. One that `joins` may run beside the last.
  void begin_step(const void* step, bool joins = false);
  // Gives the place for the arguments, which lasts until the queue's next use. `blocks` is not 0.
  int64_t* launch(int64_t function, int64_t blocks, int64_t word_count);
  bool flush();
  // Of all launches so far: those that the driver has got, and with them those that still wait.
  int64_t submitted_count() const { return submitted_; }
  int64_t recorded_count() const { return submitted_ + launches_.count; }
  // Whether the driver refused some launches since the opening, and so may have run a part of them.
  bool has_lost_count() const { return has_lost_count_; }

  // Each takes what to tell the caller if its stream is being captured, such as "must wait for...".
  bool refuse_capture(const char* reason);
  bool wait(const char* reason = "must wait for the GPU");

  // The host memory is in use until a wait, and `close` waits if nothing else has.
  bool upload(char* to, const void* from, int64_t bytes);
  bool download(void* to, const char* from, int64_t bytes);
  bool zero(char* data, int64_t bytes);
  // Gives a copy of up to 8 bytes, unless an index was out of range.
  const void* read(const void* value, int64_t bytes);

  // The address that a launch is to report a fault to, and the note that it has been recorded.
  int64_t fault_address(int64_t site) const;
  bool expect_fault(int64_t site);
  // Waits only for the launches up to the last that checks an index.
  bool check_faults();

  // `Block::reserve` for the GPU's memory.
  char* reserve(Block& block, int64_t bytes);

 private:
  bool submit(int64_t begin, int64_t end);
  bool request_faults();

  const Gpu* gpu_;
  CUevent finished_;        // by the last opening
  CUevent faults_arrived_;  // in the mailbox
  char* faults_;
  int64_t* mailbox_;  // pinned, so a copy to it does not block: the faults, and then one value
  Graphs graphs_;
  bool was_captured_;
  List<char*> retired_;  // blocks that a caller's graph may still use

  const Outcome* outcome_;
  CUstream stream_;
  bool is_capturing_;
  bool uses_host_memory_;

  List<Launch> launches_;
  List<int64_t> words_;
  int64_t submitted_;
  bool has_lost_count_;
  const void* step_;
  int32_t lane_;
  bool opens_group_;

  int64_t first_site_, end_site_;  // the sites that have not been checked lie in this range
  int64_t faulting_launches_;      // of those recorded, as many as reach the last that can fault
  bool are_faults_stale_;          // a failed call may have left one
};

}  // namespace tensmith::runtime::cuda
