// The factor of a product's block, as its tiles read it: a row of whole vectors for each position
// of the depth. It is either stored so, or copied to scratch memory (`ProductPlan::Source`).
#pragma once

#include "codegen/cpu/products/block.h"

namespace tensmith::cpu {

class Panel {
 public:
  Panel(Frame& frame, const Stage& stage, const ProductPlan& plan);  // ahead of the tasks

  // Fills the copy. Lanes beyond the last column hold anything; no result depends on them.
  void copy(const ProductBlock& block);
  int copy_buffer() const { return copy_; }

  // The position counts within the block's depth.
  Val vector_at(const ProductBlock& block, const Exprs& position, int64_t vector);
  // The block's first element, in a factor that is stored in panels.
  Place stored(const ProductBlock& block) const;
  // Stored blocks follow one another in memory. The tiles share the work of fetching the next one,
  // so that it arrives evenly while they compute.
  void prefetch_next(const ProductBlock& block, const Expr& tile, const Exprs& position,
                     int64_t unroll);

 private:
  DType copy_type() const { return plan_.dot ? DType::i32 : plan_.dtype; }
  Place copied(const Exprs& position, const Span& span) const;
  Place stored_row(const ProductBlock& block, const Exprs& position) const;
  Val stored_vector(const ProductBlock& block, const Exprs& position, int64_t vector);

  void compute(const ProductBlock& block);
  void widen(const ProductBlock& block);
  void transpose_squares(const ProductBlock& block);
  void separate_taps(const ProductBlock& block);
  void for_each_vector(const ProductBlock& block, absl::FunctionRef<void(const Span&)> body);

  Frame& frame_;
  const Stage& stage_;
  const ProductPlan& plan_;
  int copy_ = 0;  // a scratch buffer
};

}  // namespace tensmith::cpu
