// Estimates of how a body moves through memory and of what it computes, from which the loop kernels
// choose their schedules. They affect only speed.
#pragma once

#include <optional>
#include <vector>

#include "ir/counters.h"

namespace tensmith::cuda {

// The value for sizes that are neither small nor huge.
double typical(const Expr& size);

// About how many instructions one point takes.
int64_t cost_of(const Body& body);

struct Access {
  Op op;
  double bytes = 0;  // over all of the counters that it depends on
  // In elements, and not negative. Infinite where a looked-up index moves with the counter.
  absl::flat_hash_map<Expr, double> strides;

  double stride(const Expr& counter) const;
  // What one more step along the counter adds to a request, which takes whole sectors.
  double step_bytes(const Expr& counter) const;
};
using Accesses = std::vector<Access>;

// Those to memory, in order of their bytes, the most first.
Accesses accesses_of(const Body& body, const Exprs& counters);

// Without the constants, and with the counter along which the access moves least at the end.
Exprs ordered_by(const Access& access, Exprs counters);

// How many neighbouring points of the counters' row-major order make the widest aligned packs.
// None if no access runs along the last counter.
std::optional<int64_t> pack_lanes(const Accesses& accesses, const Exprs& counters);

// The lanes that the body's accesses along the counter would have if they were all aligned.
int64_t widest_pack(const Body& body, const Expr& counter);

// The least power of two that is no less.
int64_t power_of_two(double least);

}  // namespace tensmith::cuda
