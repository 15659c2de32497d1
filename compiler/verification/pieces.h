// Where rounding can change a model's outputs at will, as through a sort or a near tie, comparing
// them shows little. Such a model is compared piece by piece, each on the interpreter's values.
#pragma once

#include <optional>

#include "compiler/verification/nan_trace.h"

namespace tensmith::verification {

struct Pieces {
  int count = 0;
  int vague = 0;                           // of those, the ones that are still vague
  std::optional<NodeSummary> first_vague;  // the node that begins the second
  std::optional<Case> failing;             // the last one, if it has a mismatch
};

Pieces compare_in_pieces(const Case& subject, const Compile& compile);

}  // namespace tensmith::verification
