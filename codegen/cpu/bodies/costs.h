// How a body's accesses lie along the lanes of a vector, and what it then costs, in rough cycles.
#pragma once

#include <optional>

#include "ir/kernel.h"

namespace tensmith::cpu {

// One run of a body, with vectors along `counter`; scalar if there is none.
double cycles_of(const Body& body, const std::optional<Expr>& counter, int64_t lanes);

// Whether vectors along the counter need no gather, scatter or lookup.
bool is_contiguous(const Body& body, const Expr& counter);

// How many elements apart an access's neighbours along the counter lie; the largest integer if that
// is not a number.
int64_t distance_along(const Op& access, const Expr& counter);

// Loads, or stores, that would each be a gather or a scatter, and that lie within one vector's
// length. Stores leave no gaps.
struct AccessGroup {
  struct Member {
    int op = 0;
    int64_t offset = 0;  // from the first member, ascending
  };
  std::vector<Member> members;
};
std::vector<AccessGroup> interleaved_groups(const Body& body, const Expr& counter, int64_t lanes);

// Whether the body ends with stores to two neighbouring elements.
bool ends_in_pair(const Body& body);

// Whether the body is a long chain of dependent operations on contiguous vectors. It then runs
// faster on vectors of several registers, whose instructions interleave.
bool wants_wide_vectors(const Body& body, const Expr& counter);

// What an extent is taken to be when choosing code for it.
int64_t typical(const Expr& extent);

// `count * cycles`, for a cost that may be a fraction of a cycle.
Expr times(const Expr& count, double cycles);

}  // namespace tensmith::cpu
