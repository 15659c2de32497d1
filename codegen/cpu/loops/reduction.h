// Folds a stage's term over its serial dimensions, in any order.
#pragma once

#include "codegen/cpu/bodies/body.h"
#include "codegen/cpu/loops/plan.h"

namespace tensmith::cpu {

// Gives a result for each point: a vector if the point is one, and else a scalar. Several points
// advance together, so that they share loads.
Vals emit_reduction(Frame& frame, const Stage& stage, const VectorAxis& axis,
                    const std::vector<Point>& points);

}  // namespace tensmith::cpu
