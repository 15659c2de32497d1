// What fusion and the emitters ask of a kernel's bodies, and how they cut and join them. The
// answers are the same for every target.
#pragma once

#include <optional>
#include <vector>

#include "ir/kernel.h"

namespace tensmith {

inline bool computes(const Op& op, Prim prim) {
  return op.kind == Op::Kind::compute && op.prim == prim;
}
inline bool is_float_constant(const Op& op, double value) {
  return op.kind == Op::Kind::constant && op.value == Element(value);
}

// Whether an index or a guard depends on the counter. A lookup defines its own, and does not use
// it.
bool uses_counter(const Op& op, const Expr& counter);
bool uses_any(const Body& body, const Exprs& counters);

bool has_lookup(const Body& body);
// Whether the place of an access depends on one of the body's lookups.
bool is_looked_up(const Op& access, const Body& body);

Exprs guard_at(const Op& op, const Substitution& point);

// The load, if the body is nothing but one without a guard.
const Op* plain_load(const Body& body);

// Whether the stage's epilogue only fills a local buffer: an element for each value of its one
// parallel counter, with no lookup that could fault.
bool fills_local_row(const Stage& stage, const Kernel& kernel);

// Whether a stage stores to the buffer, or the routine writes it.
bool is_written(const Kernel& kernel, int buffer);

// A `where` between a value and minus infinity, as attention masks its scores.
struct ScoreMask {
  int condition = 0;  // positions in the body
  int score = 0;
  bool shows_if = true;  // the value of the condition that lets the score through
};
std::optional<ScoreMask> score_mask_at(const Body& body, int position);

// Whether a fold takes this term, a product, unrounded into its sum.
bool contracts_into(Prim combiner, const Op& term);
// A running fold cannot be blocked, so floats get their accuracy from float64.
DType running_total_type(const Stage& stage);

// Adds the operations of `part` to the end of `whole`, and gives the position of the first.
int append_body(Body& whole, Body part);
// The given operations and all that they need. The value is that of the first one given.
Body needed_for(const Body& body, const std::vector<int>& roots);

}  // namespace tensmith
