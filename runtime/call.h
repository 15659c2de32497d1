// One run of a host function: the services that generated code calls, and the memory behind them.
#pragma once

#include "runtime/generated_code.h"
#include "runtime/memory.h"

namespace tensmith::runtime {

// The memory for intermediates. All zeros is empty.
struct Temporaries {
  Block workspace;
  Block scratch;  // one slice per thread
  Block* arena;
  int64_t arena_blocks;
  int64_t workspace_needed;

  bool reserve_arena(int64_t blocks);  // call it once
  void clear();
};

struct Call : Frame {
  Temporaries* temporaries;
  TensmithContext context;  // with a pool
  TensmithError* error;
  TensmithStatus status;
  // Gives the memory of an output, or sets `status` and gives null.
  void* (*provide_output)(Call& call, int64_t position, const int64_t* sizes);
  void* owner;  // for `provide_output`
};

// Checks a caller's context, which may be null, and fills in its defaults.
TensmithStatus resolve_context(const TensmithContext* given, TensmithContext& resolved,
                               TensmithError* error);

TensmithStatus run_preparation(const PreparationDescriptor& preparation, void* const* stored,
                               const TensmithContext* context, TensmithError* error);

}  // namespace tensmith::runtime
