// Operations across the lanes of vectors.
#pragma once

#include <absl/functional/function_ref.h>

#include "codegen/cpu/bodies/builder.h"
#include "ir/primitive.h"
#include "ir/type.h"

namespace tensmith::cpu {

Val lanes_of(Val vector, int64_t first, int64_t count);

// The same bits, as integers of another width.
Val with_lane_bits(Val vector, int64_t bits);

// Lane i of the result is lane `source(i)` of `first` followed by `second`.
Val shuffle(Val first, Val second, absl::FunctionRef<int64_t(int64_t)> source);

// Folds the lanes of a vector into a scalar with add, mul, maximum or minimum.
Val fold_lanes(Prim combiner, DType dtype, Val vector);

// Of as many vectors as each has lanes.
Vals transpose(Vals rows);

}  // namespace tensmith::cpu
