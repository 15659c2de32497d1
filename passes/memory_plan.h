// Gives every temporary a place, so that buffers which are never live together share memory.
#pragma once

#include "ir/program.h"

namespace tensmith {

// A size that the inputs determine goes to the workspace, at an offset that is a multiple of
// `alignment`. A size that depends on a `Bind` goes to an arena block. The buffers of one step
// never overlap.
void plan_memory(Function& function, int64_t alignment = 64);

}  // namespace tensmith
