// Chooses a stage's dimensions so that its index expressions are as plain as they can be.
#pragma once

#include "ir/kernel.h"

namespace tensmith::fusion {

// Drops dimensions of size 1, splits those that an index divides, joins neighbours that only ever
// appear together, and names the counters by position, so that equal stages look equal.
void shape_loops(Stage& stage);

}  // namespace tensmith::fusion
