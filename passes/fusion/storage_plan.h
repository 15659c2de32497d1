// Decides which values of a function reach memory. Each of those is the root of a loop nest, which
// computes everything between it and the stored values before it.
//
// One backward walk notes how each value is reached. A value that one root reaches by one index
// mapping is computed in place. So is a reduction, a product or a tile transform, at most one
// per root, when that mapping is one to one: it becomes the root's anchor, and the rest its
// epilogue. Each part of a concatenation has a nest, and so an anchor, of its own, unless
// the parts interleave.
#pragma once

#include <absl/container/flat_hash_map.h>
#include <absl/container/node_hash_map.h>

#include <vector>

#include "ir/graph.h"
#include "passes/analysis/preparable.h"

namespace tensmith::fusion {

// Of a concatenation whose two parts take turns in memory, as those of complex numbers do: those
// parts, in one shape. One nest computes both, and stores whole vectors. Empty for any other node.
Values interleaved_parts(const Node& node);

class StoragePlan {
 public:
  // `preparable` is null in a preparation, which computes everything itself.
  StoragePlan(const Region& body, const Preparable* preparable, bool turns_terms);

  // Whether the function computes the node into a buffer.
  bool is_root(const Node& node) const;
  // Whether users load the value: it is a root, an argument or a stored tensor.
  bool is_in_memory(Value value) const;
  // Whether a scatter may write into its base's buffer, which nothing else reads.
  bool is_last_use_of_base(const Node& scatter) const;

  struct Anchor {
    const Node* node = nullptr;
    std::vector<const Node*> views;  // the reshapes, transposes and crops on the way to the root
  };
  Anchor anchor_of(const Node& root, int part = 0) const;

 private:
  // One index mapping from a root to a value.
  struct Path {
    const Node* root = nullptr;
    int part = 0;               // of a root that is a concatenation
    const Node* via = nullptr;  // the last node on the way that changed the index
    int operand = 0;            // of `via`
    const Region* region = nullptr;
    bool one_to_one = false;
    bool cropped = false;  // it misses the value's last elements along some axes

    bool operator==(const Path&) const = default;
  };

  struct Facts {
    std::optional<Path> path;
    bool shared = false;    // reached by several paths
    bool repeated = false;  // each element is read many times
    bool required = false;  // a user needs it in memory
    bool root = false;
    int depth = 0;      // the longest chain of inlined users
    int index_ops = 0;  // if made of indices and constants alone, the number of operations
    int inlined = 0;    // of a root: the nodes computed in place
    const Region* region = nullptr;
  };

  bool is_given(const Node& node) const;
  bool is_free(const Node& node);
  void survey(const Region& region);
  void plan(const Region& region);
  bool must_store(const Node& node, const Facts& facts);
  void reach_operands(const Node& node, const Facts& facts);
  void reach(Value value, const Facts& user, const std::optional<Path>& path,
             bool repeated = false);
  void reach_contraction_operands(const Node& node, const Facts& facts);
  void require(Value value);
  void recompute_cheap_values(const Region& region);

  const Preparable* preparable_;
  bool turns_terms_;
  absl::node_hash_map<const Node*, Facts> facts_;
  absl::flat_hash_map<Value, int> uses_;
  absl::flat_hash_map<std::pair<const Node*, int>, const Node*> anchors_;  // by root and part
};

}  // namespace tensmith::fusion
