// The thread pool, tuned for long runs of launches that take microseconds each.
#pragma once

#include "runtime/tensmith_model.h"

namespace tensmith::runtime {

// One per library that holds this code. Its workers start with the first launch that needs them,
// again after a fork, and are joined when the library is unloaded. While it serves one caller,
// others run their launches by themselves.
const TensmithPool* shared_pool();

}  // namespace tensmith::runtime
