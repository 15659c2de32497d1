// Calls an entry point: checks the caller's tensors, and gives generated code dense ones that do
// not overlap.
#pragma once

#include "runtime/generated_code.h"

namespace tensmith::runtime {

// The form of entry 0 that takes every optional input. A library has such forms or further named
// entry points, never both.
inline const EntryDescriptor& widest_form() {
  const EntryDescriptor& last = tensmith_descriptor.entries[tensmith_descriptor.entry_count - 1];
  for (int64_t i = 0; tensmith_descriptor.entry_count > 1 && i < last.signature_input_count; ++i) {
    if (last.inputs[i].fallback >= 0) return last;
  }
  return tensmith_descriptor.entries[0];
}

TensmithStatus call_entry(TensmithInstance* handle, int64_t entry, const TensmithTensor* inputs,
                          int64_t input_count, TensmithTensor* outputs, int64_t output_count,
                          const TensmithContext* context, TensmithError* error);

}  // namespace tensmith::runtime
