// Calls an entry point: checks the caller's tensors, and gives generated code dense ones that do
// not overlap.
#pragma once

#include "runtime/tensmith_model.h"

namespace tensmith::runtime {

TensmithStatus call_entry(TensmithInstance* handle, int64_t entry, const TensmithTensor* inputs,
                          int64_t input_count, TensmithTensor* outputs, int64_t output_count,
                          const TensmithContext* context, TensmithError* error);

}  // namespace tensmith::runtime
