// Finds out whether this processor can run a model's code.
#pragma once

#include "runtime/tensmith_model.h"

namespace tensmith::runtime {

// `features` is `ModelDescriptor::features`.
TensmithStatus check_cpu_features(const char* features, TensmithError* error);

}  // namespace tensmith::runtime
