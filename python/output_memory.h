// The memory of output arrays. Every call returns fresh arrays, and faulting in new pages for a
// large one can cost as much as computing it, so freed blocks are kept for the next calls.
#pragma once

#include "runtime/tensmith_model.h"

namespace tensmith::python {

// Any thread may use these, with or without the GIL.
const TensmithAllocator* output_allocator();
void release_output(void* data);

}  // namespace tensmith::python
