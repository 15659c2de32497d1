// Finds the values that depend on no input, so that they can be computed once, ahead of all calls.
#pragma once

#include <vector>

#include "ir/graph.h"

namespace tensmith {

class Preparable {
 public:
  explicit Preparable(const Graph& graph);

  // Whether the value comes from parameters, literals and constants alone.
  bool is_fixed(Value value) const { return facts_[value.node->id].fixed; }
  // Whether the value is a stored tensor, could be made one without growing much, or views one.
  bool is_early(Value value) const;
  // Whether the value is early and has no more elements than the tensors behind it.
  bool is_dense(Value value) const;
  // Whether the value takes computing, and a preparation should do it.
  bool is_prepared(Value value) const;

 private:
  struct Facts {
    bool fixed = false;
    bool compact = false;       // fixed, with no step on the way that expands its operands
    bool reads_stored = false;  // else it is made of indices, which kernels compute for free
    int64_t elements = 0;       // that would be stored: a view has no more than its operand
    int64_t bytes = 0;
  };

  void analyze(const Region& region, bool nested);
  Facts facts_of(const Node& node, bool nested) const;

  std::vector<Facts> facts_;  // by node
};

}  // namespace tensmith
