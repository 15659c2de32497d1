// Takes a scatter's body apart, to tell which updates can meet and what they then do.
#pragma once

#include <optional>

#include "ir/kernel.h"

namespace tensmith::cuda {

// Only updates of one parallel point can meet, and they do where their keys are equal.
struct ScatterParts {
  // Serial counters that provably keep updates apart have become parallel.
  Stage stage;
  std::optional<Prim> combiner;  // none where an update replaces

  Body key;                       // not negative; it reports the target's indices out of range
  std::optional<Expr> key_range;  // if one is known
  Exprs key_counters;             // the parallel counters that the key depends on

  Body position;  // of the target element
  Body update;    // reports the other indices out of range

  // With a combiner, the target element can stay in the accumulator from one update to the next.
  Body load, step, store;
};

// None unless the stage's one store is of an update, or of a fold of it with the old value.
std::optional<ScatterParts> take_apart(const Stage& scatter);

}  // namespace tensmith::cuda
