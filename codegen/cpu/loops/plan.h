// How a map, a reduction or an ordered stage runs: along which dimension its vectors lie, which
// points go together, and how many make a task.
#pragma once

#include <optional>

#include "codegen/cpu/blocks.h"
#include "ir/kernel.h"
#include "ir/target.h"

namespace tensmith::cpu {

struct VectorAxis {
  std::optional<Expr> counter;  // parallel, or serial in a reduction; absent for scalar code
  int64_t lanes = 0;
  double term_cycles = 0;  // for each element, like the next
  double epilogue_cycles = 0;
};

// Points that follow one another along a dimension other than the vectors', and run together.
struct Neighbours {
  size_t axis = 0;
  int64_t count = 1;
};

struct LoopPlan {
  VectorAxis axis;
  Neighbours neighbours;
  bool by_rows = false;  // the serial loops are outside the parallel ones
  Expr cycles;
};

// A stage that is not alone in its kernel is run whole, and has no tasks of its own.
LoopPlan plan_loops(const Stage& stage, const Target& target, bool is_alone);

// Cuts the parallel dimensions.
Blocks tasks_of(const Stage& stage, const LoopPlan& plan);

// If a reduction is a matrix product whose vectors run through the matrix: the load of that.
const Op* streamed_factor(const Stage& stage, const VectorAxis& axis);

}  // namespace tensmith::cpu
