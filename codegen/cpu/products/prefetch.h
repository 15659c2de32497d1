// Fetches what a product reads and writes next, while a tile computes. The operands of a product
// with changing weights come in short runs that lie far apart, which the hardware does not foresee.
#pragma once

#include "codegen/cpu/products/block.h"

namespace tensmith::cpu {

// A tile's depth loop pauses now and then, and each pause takes an equal share of the fetching.
class ProductPrefetcher {
 public:
  // For tile number `tile` of `block`. `next` is the block that the thread is likely to take next.
  ProductPrefetcher(Frame& frame, const Stage& stage, const ProductPlan& plan,
                    const ProductBlock& block, const ProductBlock& next, const Expr& tile);

  void emit_share(const Expr& pause, const Expr& pauses);

 private:
  bool has_distant_terms() const;
  void fetch_next_block(const Op& load, const Expr& dimension, const Range& range,
                        const Expr& share, const Expr& shares);
  void fetch_next_results(const Expr& pause, const Expr& pauses);
  // Visits the items that fall to one of `shares` equal shares. If they are few, the last
  // shares take them, which leaves them less time to be evicted.
  void for_share_of(const Expr& items, const Expr& share, const Expr& shares,
                    absl::FunctionRef<void(const Expr&)> visit);
  void fetch(const Op& access, const Expr& index, int64_t elements);
  int64_t line_of(const Op& access) const;  // in elements

  Frame& frame_;
  const Stage& stage_;
  const ProductPlan& plan_;
  const ProductBlock& block_;
  const ProductBlock& next_;
  Expr tile_;

  // Of the next tile, which may be the first of the next block.
  Point next_tile_;
  Expr next_row_;
  Expr next_finishes_;  // 1 if it runs the epilogue, else 0
};

}  // namespace tensmith::cpu
