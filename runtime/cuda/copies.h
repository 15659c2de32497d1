// Copies between the GPU's dense memory and anything else. Those within the GPU are kernels, which
// makes them ordinary nodes of a graph. Each is a step of its own.
#pragma once

#include "runtime/cuda/queue.h"
#include "runtime/undo_log.h"

namespace tensmith::runtime::cuda {

inline constexpr int64_t buffer_alignment = 16;

inline bool is_aligned(const void* address) { return on_device(address) % buffer_alignment == 0; }

bool copy_bytes(Queue& queue, char* to, const void* from, int64_t bytes);
// Writes the two halves of a word, or only the low one.
bool store(Queue& queue, void* to, uint64_t value, int64_t bytes);
// From the tensor to the copy, or else back.
bool copy_runs(Queue& queue, const SavedRuns& saved, bool gathers);

// The tensor is in the GPU's memory or the host's. In the host's, one that is not dense passes
// through `staging`.
bool copy_in(Queue& queue, const TensmithTensor& tensor, char* dense, Block& staging);
bool copy_out(Queue& queue, const char* dense, const TensmithTensor& tensor, Block& staging);

}  // namespace tensmith::runtime::cuda
