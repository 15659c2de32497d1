// How a product is cut up. A tile of sums stays in registers; it is a few rows by one panel of
// columns. A task is a block of tiles on one panel, and takes the depth in blocks that stay in
// cache.
#pragma once

#include "codegen/cpu/blocks.h"
#include "ir/kernel.h"
#include "ir/target.h"

namespace tensmith::cpu {

struct ProductPlan {
  ProductPlan(const Stage& stage, const Target& target);

  Range rows_of_tile(const Expr& tile) const;

  // Where a tile finds the factor's panel.
  enum class Source : uint8_t {
    packed,      // stored in panels already
    in_place,    // read where it is, since too few tiles would share a copy
    copied,      // computed into scratch memory, a block at a time
    transposed,  // the same, from a matrix whose depth is contiguous
  };

  bool copies() const { return source == Source::copied || source == Source::transposed; }

  DType dtype;  // of the sums
  Exprs batch_dimensions;
  Exprs row_dimensions;
  Expr column_dimension;
  Expr rows;  // all row dimensions together
  Expr columns;

  int64_t lanes = 0;
  int64_t panel = 0;  // columns
  Expr panels;
  // Of the tiles that code is made for, ascending. A tile runs the first that is tall enough.
  Ints heights;
  Expr tiles;
  int64_t block_tiles = 0;
  Expr row_blocks;
  bool rows_outermost = false;  // threads then share out the rows, and else the panels
  Source source = Source::copied;
  Blocks depth;
  Expr cycles;
};

}  // namespace tensmith::cpu
