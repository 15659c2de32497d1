// A factor that is the `unpack` of words in panels: (((word >> start) & mask) - zero) * scale.
#pragma once

#include "codegen/cpu/memory.h"
#include "codegen/cpu/product_block.h"

namespace tensmith::cpu {

class CodeMultiplier {
 public:
  CodeMultiplier(Frame& frame, const Stage& stage, const ProductPlan& plan);

  // Writes the block's weights to a scratch buffer, as a panel of floats.
  void unpack(const ProductBlock& block, int buffer);

  // With few rows, such a copy would take longer than its use. A row then multiplies the codes
  // themselves, and the zero point and scale apply to each group's sum. That needs the sums of the
  // term's groups, which `sum_terms` makes ahead of the tasks.
  static constexpr int64_t kFewRows = 4;
  void sum_terms();
  Vals multiply_row(const Expr& row, const Expr& first_column);

 private:
  Val part_at(int op, const Expr& step, const Expr& first_column, int64_t vector);
  Val term_at(const Expr& row, const Expr& step, const Span* span = nullptr);
  Place term_sum(const Expr& row, const Expr& group) const;
  void prefetch_words(const Expr& step, const Expr& first_column);
  Vals add_word(const Expr& row, const Expr& step, const Expr& first_column, Vals sums);

  Frame& frame_;
  const Stage& stage_;
  const ProductPlan& plan_;
  const CodeForm form_;
  const int64_t vectors_;     // in a panel
  const int64_t word_steps_;  // of the depth
  const Expr groups_;
  const int term_sums_;  // a scratch buffer
};

}  // namespace tensmith::cpu
