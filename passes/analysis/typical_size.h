// A guess at a dynamic size, for choices that affect only speed and memory.
#pragma once

#include "ir/expr.h"

namespace tensmith {

// Each symbol is taken to be the side of an ordinary image, as far as its bounds allow. The result
// is a float, so it cannot overflow, and is 1 at least.
double typical_size(const Expr& size);

}  // namespace tensmith
