#include "runtime/weights.h"

#include "runtime/generated_code.h"

namespace tensmith::runtime {

const char* weights_at(int64_t offset) { return tensmith_descriptor.weights + offset; }

}  // namespace tensmith::runtime
