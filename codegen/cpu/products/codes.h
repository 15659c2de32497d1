// A factor that is the `unpack` of words in panels: (((word >> start) & mask) - zero) * scale.
#pragma once

#include "codegen/cpu/bodies/memory.h"
#include "codegen/cpu/products/block.h"

namespace tensmith::cpu {

class CodeMultiplier {
 public:
  CodeMultiplier(Frame& frame, const Stage& stage, const ProductPlan& plan);

  // Writes the block's weights to a scratch buffer, as a panel of floats.
  void unpack(const ProductBlock& block, int buffer);

  // With few rows, such a copy would take longer than its use. Ahead of the tasks, each group of a
  // row's terms becomes integers with a scale. Those multiply the codes themselves, and the zero
  // point and the two scales apply to the group's sum.
  static constexpr int64_t kFewRows = 4;
  void encode_terms();
  Vals multiply_row(const Expr& row, const Expr& first_column);

 private:
  // Of a group of terms, in scratch memory.
  enum class Fact : uint8_t { scale, sum };

  Val part_at(int op, const Expr& step, const Expr& first_column, int64_t vector);
  void prefetch_words(const Expr& step, const Expr& first_column);
  Val terms_at(const Expr& row, const Expr& first_step, const Expr& vector);
  Val fold_group(Prim combiner, DType dtype, absl::FunctionRef<Val(const Expr& vector)> term);
  Val store_digits(const Expr& row, const Expr& first_step, const Expr& vector, Val scaled);
  Place fact_of(const Expr& row, const Expr& group, Fact fact) const;
  Expr digit_index(const Expr& row, int64_t digit, const Expr& step) const;
  Vals add_word(const Expr& row, const Expr& step, const Expr& first_column, Vals sums);

  Frame& frame_;
  const Stage& stage_;
  const ProductPlan& plan_;
  const CodeForm form_;
  const int64_t vectors_;     // in a panel
  const int64_t word_steps_;  // of the depth
  const int64_t digits_;      // of 16 bits, in a term
  const Expr groups_;
  const int facts_, terms_;  // scratch buffers
};

}  // namespace tensmith::cpu
