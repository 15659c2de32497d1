// Scatters that write straight into a mutated input or state, in the middle of a call, so that
// updating a cache costs no more than the update. A `Save` step keeps what each one overwrites.
#pragma once

#include <absl/container/flat_hash_map.h>

#include <optional>

#include "passes/fusion/body_builder.h"
#include "passes/fusion/nests.h"

namespace tensmith::fusion {

// Chooses those scatters, and the storage plan that goes with them: what is computed from the old
// contents before a scatter, and used after it, is stored in time.
class PartialUpdates {
 public:
  PartialUpdates(const Region& body, const Signature& signature,
                 absl::FunctionRef<StoragePlan(const Region&)> make_plan);
  PartialUpdates(const PartialUpdates&) = delete;
  PartialUpdates& operator=(const PartialUpdates&) = delete;

  const StoragePlan& plan() const { return *plan_; }
  bool is_in_place(const Node& node) const;

 private:
  void choose(const Signature& signature);
  Values stored_too_late() const;

  Region body_;  // with more results, which makes the plan store them
  absl::flat_hash_map<Value, const Node*>
      overwriters_;  // of each value that an input holds in turn
  std::optional<StoragePlan> plan_;
};

// The nest of a scatter whose `offset` and `strides` say where its updates go, which spares looking
// up their indices. Nothing for any other node.
std::optional<Nest> strided_scatter(const Node& node, int buffer, NestContext context);

// What a scatter overwrites, as runs of neighbouring elements.
struct OverwrittenRuns {
  Shape shape;  // the number of runs, and their length
  Nest places;  // writes where each run starts, and checks the indices
};
OverwrittenRuns overwritten_runs(const Node& scatter, int places, NestContext context);

}  // namespace tensmith::fusion
