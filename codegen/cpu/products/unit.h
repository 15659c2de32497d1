// Multiplies a product's tiles on x86's matrix unit, AMX. The unit loads rows that lie evenly apart
// and knows no padding, so it reads a copy of the block's rows, in which the depth is one run.
#pragma once

#include "codegen/cpu/bodies/memory.h"
#include "codegen/cpu/products/block.h"

namespace tensmith::cpu {

class MatrixUnit {
 public:
  MatrixUnit(Frame& frame, const Stage& stage, const ProductPlan& plan);  // ahead of the tasks
  void release();                                                         // after them

  void take_rows(const ProductBlock& block);
  void take_panel(const Place& panel);

  // Writes the sums of the block's tile number `tile`, which has that many rows.
  void multiply(const Expr& tile, const Expr& rows, const Place& panel, const Place& sums);

 private:
  void copy_line(const Point& point, const Expr& start, const Exprs& outer);
  void multiply_halves(int64_t halves, const Expr& tile, const Place& panel, const Place& sums);
  void prefetch_next_panel(const Expr& tile, const Expr& step, const Place& panel);
  Val word_address(int buffer, const Expr& index);
  Val word_address(const Place& panel, const Expr& index);
  void instruction(const std::string& name, const Ints& registers, const Vals& operands = {});

  Frame& frame_;
  const Stage& stage_;
  const ProductPlan& plan_;
  const Shape depth_;  // in words, like the next two
  const int64_t words_;
  const int64_t row_stride_;
  // Scratch buffers. The second has the panel's last words, if they do not fill a register.
  const int rows_, last_words_;
};

}  // namespace tensmith::cpu
