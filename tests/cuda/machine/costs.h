// What the accesses of a warp would cost a GPU's memory system.
#pragma once

#include "cuda/machine/machine.h"
#include "cuda/machine/races.h"

namespace tensmith::stand_in {

// Lanes that take no part repeat the address of one that does.
void count_global(Lanes<uint64_t> addresses, uint32_t bytes, Counts& counts);
void count_shared(const SharedAccess& access, Use use, Counts& counts);

}  // namespace tensmith::stand_in
