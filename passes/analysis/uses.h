// How often the live nodes of a graph use each value.
#pragma once

#include <absl/container/flat_hash_map.h>

#include "ir/graph.h"

namespace tensmith {

class Uses {
 public:
  explicit Uses(const Graph& graph);

  // True if one node alone uses the value, from the value's own region. Merging the two then
  // neither repeats work nor moves it into a loop.
  bool is_single(Value value) const;

 private:
  void visit(const Region& region);
  void record(Value value, const Node* user);

  absl::flat_hash_map<Value, const Node*> only_user_;  // null where there is more than that
};

}  // namespace tensmith
