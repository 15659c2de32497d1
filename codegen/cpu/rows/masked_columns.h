// Skips the keys that a block of queries cannot see, as under a causal or a padding mask.
//
// A masked score is minus infinity. Where every later stage turns that into something that its fold
// ignores, the columns after the last visible one can be left out. One of them stays, so that a NaN
// which they would all have made still appears.
#pragma once

#include <optional>

#include "codegen/cpu/bodies/body.h"

namespace tensmith::cpu {

class MaskedColumns {
 public:
  // If the kernel allows it, makes its stages stop at a count that `bind_count` gives.
  static std::optional<MaskedColumns> cut_from(Kernel& kernel, const Target& target);

  // For `rows` rows, from that of `block` on along `row_dimension`.
  void bind_count(Frame& frame, const Point& block, const Expr& row_dimension,
                  const Expr& rows) const;

  // What replaces the count in an estimate of the kernel's cost.
  Substitution without_masking() const { return {{units_, floor_div(extent_of(column_), unit_)}}; }

 private:
  Body visible_;  // a boolean, which does not depend on the accumulator
  Expr column_;
  int64_t lanes_ = 0;
  int64_t unit_ = 1;  // the count is `units_` of these, plus the remainder that the length has
  Expr units_;
};

}  // namespace tensmith::cpu
