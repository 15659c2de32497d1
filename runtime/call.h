// One run of a host function, and the memory behind the services that generated code calls. Those
// that run kernels are in launch.cpp.
#pragma once

#include "runtime/generated_code.h"
#include "runtime/memory.h"
#include "runtime/undo_log.h"

namespace tensmith::runtime {

// The memory for intermediates. All zeros is empty.
struct Temporaries {
  Block workspace;
  Block scratch;  // for each thread the launch that it ran last, and then a slice
  int64_t scratch_threads;
  int64_t batches;  // so far
  Block* arena;
  int64_t arena_blocks;
  int64_t workspace_needed;
  mutable UndoLog undo;  // reading the state may hide it

  bool reserve_arena(int64_t blocks);  // call it once
  void clear();
};

// Launches that run as one piece of work for the pool. Workers only read it, unless they meet a
// fault, and the part that a single launch needs is one cache line.
struct alignas(block_alignment) Batch {
  static constexpr int64_t capacity = 16;  // a longer run of joined launches is several batches

  struct Launch {
    KernelFunction kernel;
    const int64_t* arguments;
    int64_t tasks;
    int64_t cycles;
    const LaunchDescriptor* descriptor;
  };

  int64_t count : 8;
  int64_t number : 56;  // from 1
  char* scratch;        // the first slice
  int64_t scratch_stride;
  Launch launches[capacity];
  int64_t tasks;  // of all launches, like the next
  int64_t cycles;
  const LaunchDescriptor* faulty;  // null unless an index was out of range
  int64_t fault[3];                // the fault's number plus one, the index and its extent
};

struct Call : Frame {
  Temporaries* temporaries;
  TensmithContext context;  // with a pool
  TensmithError* error;
  TensmithStatus status;
  int64_t cycles_since_poll;
  // Gives the memory of an output, or sets `status` and gives null.
  void* (*provide_output)(Call& call, int64_t position, const int64_t* sizes);
  void* owner;  // for `provide_output`
  Batch batch;
};

inline Call& as_call(Frame* frame) { return *static_cast<Call*>(frame); }

// What a CPU and a GPU do alike. After a failure, each has set the call's status, and gives null or
// false.
using Reserve = char* (*)(Call & call, Block& block, int64_t bytes);
using CopyBytes = bool (*)(Call& call, char* to, const void* from, int64_t bytes);
bool is_possible(Call& call, int64_t bytes);
char* reserve_on_host(Call& call, Block& block, int64_t bytes);  // the CPU's `Reserve`
void* find_workspace(Call& call, int64_t bytes, Reserve reserve);
const Block* named_block(Call& call, float handle, int64_t least, int64_t most);
// All of a `Hold` but writing the new handle. `earlier` is in host memory.
bool hold(Call& call, int64_t block, const float* earlier, int64_t kept_bytes, const void* from,
          int64_t bytes, Reserve reserve, CopyBytes copy);

// `fault` is the fault's number plus one, the index and its extent.
TensmithStatus index_fault(TensmithError* error, const LaunchDescriptor& launch,
                           const int64_t* fault);

// Checks a caller's context, which may be null, and fills in its defaults.
TensmithStatus resolve_context(const TensmithContext* given, TensmithContext& resolved,
                               TensmithError* error);

TensmithStatus run_preparation(const PreparationDescriptor& preparation, void* const* stored,
                               const TensmithContext* context, TensmithError* error);

}  // namespace tensmith::runtime
