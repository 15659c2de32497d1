// Deals the points of an iteration space out to threads, a pack of neighbours at a time, and runs
// bodies at them.
#pragma once

#include "codegen/cuda/bodies/body.h"
#include "codegen/cuda/kernel_plan.h"

namespace tensmith::cuda {

inline constexpr int64_t kSectorBytes = 32;  // the least that moves to or from the caches

// An access to a negative buffer is to a variable of the storage type, which `Points::variable_of`
// names. It has no guard.
inline bool is_in_memory(const Op& op) { return is_access(op) && op.buffer >= 0; }

// Takes the place of a store that is dropped, so that the other operations keep their positions.
inline Op no_operation() { return {.dtype = DType::boolean, .value = int64_t{0}}; }

// Pack number p is the `lanes` points from row-major position `p * lanes` on. A pack that does not
// lie wholly within the counters' extents is masked, unless all are known to be `inside`.
Points packs_at(const Exprs& counters, const Exprs& packs, int64_t lanes, bool inside = false);

// Negative where the point is masked.
Expr mask_of(const Substitution& point);

// The body, with these terms in the guard of whatever touches memory or can fault.
Body guarded(Body body, const Exprs& guard);

// Like `emit_operations`, but a masked point touches no memory, and packs form among all accesses
// to a buffer, whatever the order of the points and the operations.
std::vector<Texts> emit_merged(Writer& out, Body body, Points points);

// The share of one thread, when `members` threads take turns at the packs.
struct Walk {
  Exprs counters;
  Expr member;
  Expr members = 1;
  int64_t lanes = 1;
  int64_t unroll = 1;  // packs at a time
};
using PointsVisitor = absl::FunctionRef<void(const Points&)>;

void walk(Writer& out, const Walk& share, PointsVisitor visit);
// Only the points after the last whole pack.
void walk_tail(Writer& out, const Walk& share, PointsVisitor visit);

}  // namespace tensmith::cuda
