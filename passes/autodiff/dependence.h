// The region that a transform works on, and which of its values depend on the chosen arguments.
#pragma once

#include <absl/container/flat_hash_set.h>

#include "ir/lists.h"
#include "passes/autodiff/autodiff.h"

namespace tensmith::autodiff {

// A region that no node holds: the function on fresh arguments like these, without dead nodes.
Region trace(Function function, const Values& inputs);

class Dependence {
 public:
  // A derivative passes only through floats, and not through `detach`.
  enum class Kind : uint8_t { derivative, any };

  Dependence(const Region& region, const Values& sources, Kind kind);

  bool contains(Value value) const { return dependent_.contains(value); }
  bool contains_any(const Values& values) const;
  Values among(Values values) const;

 private:
  bool mark(Value value);  // whether that is news
  bool mark(const Values& values, const Values& causes, size_t count);
  void visit(const Region& region);
  void visit(const Node& node);
  void visit_loop(const Node& node);

  Kind kind_;
  absl::flat_hash_set<Value> dependent_;
};

template <class Items>
Items chosen(const Items& items, const std::vector<bool>& wanted) {
  Items kept;
  for (size_t i = 0; i < wanted.size(); ++i) {
    if (wanted[i]) kept.push_back(items[i]);
  }
  return kept;
}

}  // namespace tensmith::autodiff
