// Keeps the values that the stages of a row kernel pass on out of memory. Stages with equally many
// points deal them out alike, so a thread often needs just the elements that it had before.
#pragma once

#include <optional>
#include <vector>

#include "ir/kernel.h"

namespace tensmith::cuda {

// The body whose points a team shares.
inline const Body& main_body(const Stage& stage) {
  return stage.kind == Stage::Kind::map ? stage.epilogue : stage.term;
}

// The counters whose points the threads of a row share in a body. With no counters, each thread
// runs the body for itself. A reduction with several results deals its points out otherwise.
std::optional<Exprs> dealt_counters(const Stage& stage, const Body& body);

// Accesses that agree in this touch the same elements from the same threads.
struct Ownership {
  int buffer = 0;
  Expr index;  // in terms of the point's position
  Expr count;  // of the points; 1 for an element that all threads touch

  bool operator==(const Ownership&) const = default;
};
std::optional<Ownership> ownership_of(const Op& access, const Stage& stage, const Body& body);

// Each thread has the elements of its own points. Operations name number n as the buffer `~n`.
struct RowVariable {
  DType dtype = DType::f32;
  Expr count;
  size_t first_stage = 0, last_stage = 0;
};

// Whether a thread has registers for its share of so many points.
using HoldsPoints = absl::FunctionRef<bool(const Expr& count)>;

// Makes loads read variables wherever they can, and drops the stores to local buffers that then
// have no reader.
std::vector<RowVariable> keep_in_variables(Kernel& kernel, HoldsPoints holds);

// Makes the readers of a local buffer that no registers hold compute its elements again, if that
// takes just one load and little arithmetic.
void recompute_long_locals(Kernel& kernel, HoldsPoints holds);

// Whether any operation loads the buffer.
bool is_loaded(const Kernel& kernel, int buffer);

}  // namespace tensmith::cuda
