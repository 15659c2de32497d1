// Operations across the lanes of vectors.
#pragma once

#include "codegen/cpu/builder.h"
#include "ir/primitive.h"
#include "ir/type.h"

namespace tensmith::cpu {

Val lanes_of(Val vector, int64_t first, int64_t count);

// Folds the lanes of a vector into a scalar with add, mul, maximum or minimum.
Val fold_lanes(Prim combiner, DType dtype, Val vector);

// Of as many vectors as each has lanes.
Vals transpose(Vals rows);

}  // namespace tensmith::cpu
