// Keeps x86's saturating products of bytes exact (see `Dot`). A block of the term's rows is copied
// to scratch memory as bytes. A word whose pairs are so large that some factor could saturate their
// sum is 0 in the copy, and goes on its row's list instead, which is multiplied in 16 bits.
#pragma once

#include "codegen/cpu/bodies/memory.h"
#include "codegen/cpu/products/block.h"

namespace tensmith::cpu {

class TermScreen {
 public:
  TermScreen(Frame& frame, const Stage& stage, const ProductPlan& plan);  // ahead of the tasks

  void begin_block(const ProductBlock& block);
  void take_rows(const ProductBlock& block);  // unless the task before left them

  // The word at a position of the depth, for the row at some distance below `row`.
  Val word_at(const Expr& row, int64_t below, const Exprs& position);

  // Adds what the rows' lists give with the panel at `factor` to the tile at `sums`.
  void add_listed(const Range& rows, const Place& factor, const Place& sums);

 private:
  Val screen_row(const Point& point, const Expr& row, Val listed);
  Val screen_vector(const Point& point, const Expr& row, const Expr& first_word, Val listed);
  Val list_words(Val terms, Val are_large, const Expr& first_word, Val listed);
  Vals multiply_list(const Expr& row, const Place& factor);
  Val list_start(const Expr& row);

  Frame& frame_;
  const Stage& stage_;
  const ProductPlan& plan_;
  const bool is_signed_;  // the term; the factor then is not
  const Shape depth_;     // in words, like the next two
  const Expr row_stride_;
  const int64_t lanes_;
  const int64_t rows_;  // of the largest block
  // Scratch buffers.
  const int words_, starts_, lists_;
  Expr first_row_;  // of the block at hand
};

}  // namespace tensmith::cpu
