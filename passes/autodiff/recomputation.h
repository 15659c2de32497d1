// Finds the values that the backward pass had better compute again than keep.
#pragma once

#include <absl/container/flat_hash_map.h>

#include "passes/autodiff/dependence.h"

namespace tensmith::autodiff {

// Elementwise nodes that are functions of one tensor, such as an activation written out by hand.
// Their derivatives need several of their values, and that tensor alone gives them all.
class Formulas {
 public:
  Formulas(const Region& region, const Dependence& active);

  // The tensor, if the node is part of such a formula.
  std::optional<Value> source_of(const Node& node) const;
  // Whether it is the last node of one that has a function such as exp or tanh.
  bool ends_costly_formula(const Node& node) const;
  // The formula's nodes. The results are all their operands and results.
  const Region& formula_of(Value source) const { return formulas_.at(source).region; }

 private:
  struct Formula {
    Region region;
    int values_needed = 0;
    bool calls_libm = false;
    bool is_costly = false;
  };

  std::optional<Value> only_source(const Node& node) const;

  absl::flat_hash_map<const Node*, Value> sources_;
  absl::flat_hash_map<Value, Formula> formulas_;
};

}  // namespace tensmith::autodiff
