// Calls an entry point: checks the caller's tensors, and gives generated code dense ones that do
// not overlap.
#pragma once

#include "runtime/generated_code.h"

namespace tensmith::runtime {

// The form of entry 0 that takes every optional input.
inline const EntryDescriptor& widest_form() {
  return tensmith_descriptor.entries[tensmith_descriptor.entry_count - 1];
}

TensmithStatus call_entry(TensmithInstance* handle, int64_t entry, const TensmithTensor* inputs,
                          int64_t input_count, TensmithTensor* outputs, int64_t output_count,
                          const TensmithContext* context, TensmithError* error);

}  // namespace tensmith::runtime
