// Where the compiled weights lie.
#pragma once

#include <stdint.h>

namespace tensmith::runtime {

// Takes the offset of a stored tensor or of a state's initial value.
const char* weights_at(int64_t offset);

}  // namespace tensmith::runtime
