// Integer tensors whose elements follow from their position: aranges, and the masks and indices
// made from them. The bounds of a formula decide comparisons, and an affine index is a view.
#pragma once

#include <absl/container/flat_hash_map.h>

#include <optional>

#include "ir/graph.h"

namespace tensmith {

class IndexFormulas {
 public:
  // The position on each axis: a counter, or 0 for an axis of size 1.
  static Exprs positions(const Shape& shape);

  // An element of an i64 or boolean tensor, in terms of `positions` and size symbols.
  std::optional<Expr> of(Value value);
  // The same for an elementwise node that is not yet emitted, other than `convert`.
  std::optional<Expr> of(Prim prim, const Values& operands);

 private:
  std::optional<Expr> lookup(Value value, int depth);
  std::optional<Expr> derive(Value value, int depth);
  std::optional<Expr> combine(Prim prim, const Values& operands, int depth);
  std::optional<Expr> element(Value value, const Exprs& index, int depth);

  absl::flat_hash_map<Value, std::optional<Expr>> known_;
};

}  // namespace tensmith
