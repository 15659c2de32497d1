// Compiles and runs in a child process, so that a crash or a hang is an outcome like any other.
#pragma once

#include "compiler/verification/case.h"

namespace tensmith::tools {

// Each run compiles anew, and throws what the child threw, or a `Death`.
verification::Compile in_child_process(const verification::Compile& compile, double seconds);

}  // namespace tensmith::tools
