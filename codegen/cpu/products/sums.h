// What becomes of a tile's sums: they wait in scratch memory from one block of the depth to the
// next, and then go through the epilogue.
#pragma once

#include "codegen/cpu/products/block.h"

namespace tensmith::cpu {

// Sums in registers go row by row. A `slot` is where a tile's wait.
class TileSums {
 public:
  TileSums(Frame& frame, const Stage& stage, const ProductPlan& plan);  // ahead of the tasks

  // Both count within the task.
  Place slot_of(const Expr& panel, const Expr& tile) const;
  // Adds the sums to what the earlier blocks of the depth gave.
  void keep(const ProductBlock& block, const Vals& sums, const Place& slot);
  void finish(const ProductBlock& block, const Range& rows, const Place& slot);

  // Whether the sums had better not pass through memory at all.
  bool finishes_in_registers() const;
  void finish_in_registers(const ProductBlock& block, const Range& rows, const Vals& sums);

 private:
  bool unrolls_epilogue() const;

  Frame& frame_;
  const Stage& stage_;
  const ProductPlan& plan_;
  int buffer_ = 0;
};

}  // namespace tensmith::cpu
