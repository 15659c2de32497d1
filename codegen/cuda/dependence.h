// What the operations of a body depend on.
#pragma once

#include "ir/kernel.h"

namespace tensmith::cuda {

// Whether an index or a guard of the body depends on one of the counters.
bool uses_any(const Body& body, const Exprs& counters);

// The given operations and all that they need. The value is that of the first one given.
Body needed_for(const Body& body, const std::vector<int>& roots);

}  // namespace tensmith::cuda
