// Folds a stage's term over its serial dimensions, in any order.
#pragma once

#include "codegen/cpu/body.h"
#include "codegen/cpu/costs.h"

namespace tensmith::cpu {

// Gives a vector if the point is one, and else a scalar.
Val emit_reduction(Frame& frame, const Stage& stage, const VectorAxis& axis, const Point& point);

}  // namespace tensmith::cpu
