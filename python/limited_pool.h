// The threads that a process's models share, of which a call uses no more than a chosen number.
#pragma once

#include "runtime/tensmith_model.h"

namespace tensmith::python {

// `threads` outlives the pool, and is positive when that runs.
TensmithPool limited_pool(const int32_t& threads);

}  // namespace tensmith::python
