// Emits copies of nodes into the open region of a graph, one at a time. The nodes may be of that
// graph or of another. Each copy of a `bind` gets a symbol of its own.
#pragma once

#include <absl/container/flat_hash_map.h>

#include "ir/graph.h"

namespace tensmith {

// Gives what is emitted during its life the node's origin, if that is known.
class OriginScope {
 public:
  OriginScope(Graph& graph, const Node& node);
  OriginScope(const OriginScope&) = delete;
  OriginScope& operator=(const OriginScope&) = delete;
  ~OriginScope() { graph_.set_origin(std::move(outer_)); }

 private:
  Graph& graph_;
  OriginRef outer_;
};

class Replay {
 public:
  explicit Replay(Graph& graph) : graph_(graph) {}

  Graph& graph() const { return graph_; }

  // One that sees this one's copies, and keeps its own to itself.
  Replay nested() const;

  void define(const Values& originals, const Values& copies);
  // What stands for a value now. One that has no copy stands for itself.
  Value operator()(Value original) const;
  Values operator()(Values originals) const;
  // With the symbols that the copies bind.
  Exprs renamed(Exprs exprs) const;
  Attributes renamed(Attributes attributes) const;

  Values copy(const Node& node);
  // Copies a region whose copies nothing else will ask for, and gives its results. The `replaced`
  // values, which are its arguments or what it captures, stand for the `replacements` meanwhile.
  Values call(const Region& region, const Values& arguments, const Values& replaced = {},
              const Values& replacements = {}) const;

 private:
  Graph& graph_;
  const Replay* outer_ = nullptr;
  absl::flat_hash_map<Value, Value> copies_;
  Substitution renaming_;
};

}  // namespace tensmith
