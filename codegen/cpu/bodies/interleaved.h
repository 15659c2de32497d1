// Accesses whose lanes lie far apart, but which are neighbours of one another in memory, as a
// filter's taps are. Together they are a square that is turned in registers, at a fraction of the
// cost of a gather or a scatter for each.
#pragma once

#include "codegen/cpu/bodies/body.h"

namespace tensmith::cpu {

// A map that interleaves a few contiguous runs gets its short last dimensions unrolled, which makes
// such accesses of its stores. Any other stage stays as it is.
Stage with_interleaving_unrolled(const Stage& stage);

// Like `emit_body`, for vectors along `counter`.
Vals emit_interleaved_body(Frame& frame, const Body& body, const Expr& counter, const Point& point);

}  // namespace tensmith::cpu
