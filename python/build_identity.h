// What the cache's keys must hold, beside a graph, to stand for the code that it compiles to.
#pragma once

#include <string>

namespace tensmith::python {

// The GNU build IDs of the compiler's library and of this module.
std::string build_id();

// Every field of the target "native".
std::string describe_native_target();

// How NVRTC signs its code: the release, the build and the version of PTX.
std::string nvrtc_version();

}  // namespace tensmith::python
