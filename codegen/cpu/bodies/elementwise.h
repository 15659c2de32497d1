// The elementwise primitives, on scalars and vectors alike.
#pragma once

#include "codegen/cpu/bodies/builder.h"
#include "ir/primitive.h"
#include "ir/type.h"

namespace tensmith::cpu {

// Any but `convert`. `dtype` is that of the last operand; the result is not rounded to it.
Val apply(Prim prim, DType dtype, const Vals& operands);

}  // namespace tensmith::cpu
