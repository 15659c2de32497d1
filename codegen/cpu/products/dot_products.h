// The instructions behind each `Dot`.
#pragma once

#include "codegen/cpu/bodies/builder.h"
#include "ir/dot_product.h"

namespace tensmith::cpu {

// Adds to each lane of `sums` the products of that lane's words, which are i32. Integer sums are
// exact, and wrap. All three have one count of lanes, and fill 16, 32 or 64 bytes, but no more than
// a register. `terms` may also be one word for all lanes.
Val add_dot(const Target& target, Dot dot, Val terms, Val factors, Val sums);

// On x86: the saturated i16 sums of the products of neighbouring bytes.
Val byte_pair_sums(Val unsigned_words, Val signed_words);

}  // namespace tensmith::cpu
