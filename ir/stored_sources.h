// Finds the stored tensors that a function of a program reads.
#pragma once

#include "ir/program.h"

namespace tensmith {

// Their positions in `Program::stored`, ascending.
Ints stored_sources(const Function& function);

}  // namespace tensmith
