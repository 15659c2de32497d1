// Stand-ins for libc.so.6 and libm.so.6. Linking against them, and not against this machine's
// libraries, lets any machine build for any target, and lets the result load on glibc 2.34.
#pragma once

#include <string>
#include <vector>

#include "ir/target.h"

namespace tensmith {

// The contents of two shared libraries.
const std::vector<std::string>& system_libraries(const Target& target);

}  // namespace tensmith
