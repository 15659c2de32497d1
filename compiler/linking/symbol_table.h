// Makes a library's symbol table smaller: as the linker leaves it, it is a sixth of a small model.
#pragma once

#include <string>

namespace tensmith {

// Drops the names of source files, and calls each C++ function of the runtime `tensmith::NAME`,
// without its class and parameters. The library is fresh from the linker.
void shorten_symbols(std::string& library);

}  // namespace tensmith
