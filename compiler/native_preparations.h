// Weights are prepared by compiled code. When an artifact's own code cannot run on this machine,
// the preparations are compiled a second time, for this machine.
#pragma once

#include <string>

#include "ir/program.h"
#include "ir/target.h"

namespace tensmith {

bool runs_here(const Target& target);

// Gives a library that has the program's preparations, and neither entry points nor weights.
std::string link_native_preparations(const Program& program);

}  // namespace tensmith
