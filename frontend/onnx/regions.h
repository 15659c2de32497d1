// Branches and loops over data whose shapes may differ from branch to branch, or from trip to trip.
#pragma once

#include "frontend/onnx/datum.h"

namespace tensmith::onnx {

// A call fails if it takes a branch that the sizes rule out. Ranks are static, so where the
// branches differ in one, it must take the first, unless that gives only a placeholder.
Data choose(Value condition, absl::FunctionRef<Data()> then, absl::FunctionRef<Data()> otherwise);

struct Repetition {
  absl::FunctionRef<Value(const Data&)> proceed;
  absl::FunctionRef<Data(const Data&)> step;  // may be lowered several times
  // Asked after `step`: how often it runs from that state, if that is known on entry. Such a loop
  // becomes a scan, which has a gradient.
  absl::FunctionRef<std::optional<Expr>(const Data&)> trips;
};
Data run_loop(Graph& graph, const Data& initial, const Repetition& loop);

// A `scan`, unless `step` gives nothing, changes a carried type, or gives a slice whose size
// depends on the trip. Then nothing is emitted.
std::optional<Values> try_scan(Graph& graph, const Expr& length, const Values& initial,
                               const Values& scanned,
                               absl::FunctionRef<std::optional<Data>(const Values&)> step);

}  // namespace tensmith::onnx
