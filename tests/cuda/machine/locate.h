// From the addresses of an access to the host's bytes, with every check on the way.
#pragma once

#include "cuda/machine/warp.h"

namespace tensmith::stand_in {

// Lanes that take no part get the place of one that does.
using Places = Lanes<std::byte*>;

struct Access {
  Row base;
  Details details;
  Mask lanes;  // not none
  uint32_t bytes;
  Use use;
  bool is_generic = false;  // its addresses, though their space is known
};

void locate(const Instruction& step, Warp& warp, const Access& access, Places& places);

// For an access that is known to be to shared memory.
SharedAccess locate_shared(const Instruction& step, Warp& warp, const Access& access);

}  // namespace tensmith::stand_in
