#include "runtime/call.h"

#include "runtime/pool.h"
#include "runtime/status.h"

namespace tensmith::runtime {
namespace {

bool copy_bytes(Call& /*call*/, char* to, const void* from, int64_t bytes) {
  if (bytes > 0) __builtin_memcpy(to, from, bytes);
  return true;
}

bool is_complete(const TensmithAllocator* allocator) {
  return !allocator ||
         (allocator->size >= sizeof *allocator && allocator->allocate && allocator->release);
}

}  // namespace

bool is_possible(Call& call, int64_t bytes) {
  if (bytes >= 0) return true;
  call.status = Failure(call.error) << "the sizes of this call make a tensor of impossible size";
  return false;
}

char* reserve_on_host(Call& call, Block& block, int64_t bytes) {
  if (!is_possible(call, bytes)) return nullptr;
  char* data = block.reserve(bytes);
  if (!data) call.status = out_of_memory(call.error, bytes);
  return data;
}

void* find_workspace(Call& call, int64_t bytes, Reserve reserve) {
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

const Block* named_block(Call& call, float handle, int64_t least, int64_t most) {
  const Temporaries& temporaries = *call.temporaries;
  if (handle >= 0 && handle < static_cast<float>(temporaries.arena_blocks)) {
    const Block& block = temporaries.arena[static_cast<int64_t>(handle)];
    if (block.data && least >= 0 && least <= block.held && block.held <= most) return &block;
  }
  call.status = Failure(call.error) << "a handle names a tensor of another size";
  return nullptr;
}

bool hold(Call& call, int64_t block, const float* earlier, int64_t kept_bytes, const void* from,
          int64_t bytes, Reserve reserve, CopyBytes copy) {
  Block& own = call.temporaries->arena[block];
  const Block* source = earlier ? named_block(call, *earlier, kept_bytes, INT64_MAX) : &own;
  if (!source) return false;
  const int64_t total = kept_bytes + bytes;
  if (source != &own || kept_bytes == 0 || kept_bytes != own.held || total > own.capacity) {
    // Room for half as much again makes a run of appends linear.
    Block& spare = call.temporaries->arena[block + 1];
    if (!reserve(call, spare, total + kept_bytes / 2)) return false;
    if (!copy(call, spare.data, source->data, kept_bytes)) return false;
    const Block earlier_contents = own;
    own = spare;
    spare = earlier_contents;
  }
  own.held = total;
  return copy(call, own.data + kept_bytes, from, bytes);
}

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
  undo.entries.release();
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
    if (given->size >= offsetof(TensmithContext, poll) + sizeof(void*)) resolved.poll = given->poll;
    if (given->size >= offsetof(TensmithContext, device_allocator) + sizeof(void*)) {
      resolved.device_allocator = given->device_allocator;
    }
  }
  if (!resolved.pool) resolved.pool = shared_pool();
  const TensmithPool& pool = *resolved.pool;
  if (pool.size < sizeof pool || pool.threads < 1 || !pool.run) {
    return Failure(error) << "the context's pool needs its `size`, `threads` and `run`";
  }
  if (!is_complete(resolved.allocator) || !is_complete(resolved.device_allocator)) {
    return Failure(error) << "the context's allocator needs its `size`, `allocate` and `release`";
  }
  const TensmithObserver* observer = resolved.observer;
  if (observer && (observer->size < sizeof *observer || !observer->begin || !observer->end)) {
    return Failure(error) << "the context's observer needs its `size`, `begin` and `end`";
  }
  const TensmithPoll* poll = resolved.poll;
  if (poll && (poll->size < sizeof *poll || !poll->should_stop)) {
    return Failure(error) << "the context's poll needs its `size` and `should_stop`";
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
  call.context.poll = nullptr;
  if (!temporaries.reserve_arena(preparation.arena_blocks)) {
    return out_of_memory(error, sizeof(Block));
  }
  preparation.run(&call);
  temporaries.clear();
  return call.status;
}

void* tensmith_host_workspace(Frame* frame, int64_t bytes) {
  return find_workspace(as_call(frame), bytes, reserve_on_host);
}

void* tensmith_host_arena(Frame* frame, int64_t block, int64_t bytes) {
  Call& call = as_call(frame);
  return reserve_on_host(call, call.temporaries->arena[block], bytes);
}

int64_t tensmith_host_hold(Frame* frame, int64_t block, float* handle, const float* earlier,
                           int64_t kept_bytes, const void* from, int64_t bytes) {
  Call& call = as_call(frame);
  if (!hold(call, block, earlier, kept_bytes, from, bytes, reserve_on_host, copy_bytes)) {
    return call.status;
  }
  *handle = static_cast<float>(block);
  return TENSMITH_OK;
}

void* tensmith_host_fetch(Frame* frame, const float* handle, int64_t bytes) {
  const Block* block = named_block(as_call(frame), *handle, bytes, bytes);
  return block ? block->data : nullptr;
}

int64_t tensmith_host_save(Frame* frame, char* tensor, int64_t tensor_bytes, const int64_t* places,
                           char* to, int64_t runs, int64_t length, int64_t width) {
  Call& call = as_call(frame);
  if (tensor_bytes == 0 || length == 0) return TENSMITH_OK;
  if (!call.temporaries->undo.save({tensor, places, to, runs, length * width, width})) {
    call.status = out_of_memory(call.error, sizeof(SavedRuns));
  }
  return call.status;
}

void* tensmith_host_output(Frame* frame, int64_t position_among_returned, const int64_t* sizes) {
  Call& call = as_call(frame);
  return call.provide_output(call, position_among_returned, sizes);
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
