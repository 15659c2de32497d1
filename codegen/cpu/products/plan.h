// How a product is cut up. A tile of sums stays in registers; it is a few rows by one panel of
// columns. A task is a block of tiles on one panel or a few, and takes the depth in blocks that
// stay in cache.
#pragma once

#include "codegen/cpu/blocks.h"
#include "codegen/cpu/bodies/body.h"
#include "codegen/cpu/products/code_form.h"
#include "ir/dot_product.h"
#include "ir/kernel.h"
#include "ir/target.h"

namespace tensmith::cpu {

std::optional<Dot> dot_of(const Stage& product, const Target& target);

struct ProductPlan {
  // A product that is not alone in its kernel works on what the other stages keep in the cache.
  ProductPlan(const Stage& stage, const Target& target, bool is_alone);

  Range rows_of_tile(const Expr& tile) const;
  Point at_row(const Point& point, const Expr& row) const;

  // Where a tile finds the factor's panel.
  enum class Source : uint8_t {
    packed,       // stored in panels already
    widened,      // the same, but of narrow numbers that many tiles use through a wider copy
    unpacked,     // codes in panels, which become floats in a copy unless the rows are few
    in_place,     // read where it is, since too few tiles would share a copy
    copied,       // computed into scratch memory, a block at a time
    transposed,   // the same, from a matrix whose depth is contiguous
    interleaved,  // the same, from filters whose taps are neighbours in memory
  };

  bool copies() const { return source != Source::packed && source != Source::in_place; }
  bool copies_rows() const { return uses_unit || is_screened(dot); }  // with their whole depth
  bool is_stored() const { return source == Source::packed || source == Source::widened; }
  // With few rows, time goes into reading the factor. A task then takes several panels through
  // shallow blocks, which reads long runs of memory.
  bool streams() const { return block_panels > 1; }

  int64_t vectors() const { return panel / lanes; }  // in a panel
  bool has_whole_panels() const { return mod(columns, panel) == 0; }
  int64_t word_steps() const { return dot ? steps_of(*dot) : 1; }
  // With no depth at all, one empty block still makes the zeros.
  Expr depth_blocks() const { return max(product(depth.grid()), 1); }

  std::optional<Dot> dot;  // the stage is then `in_words`
  bool uses_unit;          // the target's matrix unit
  std::optional<CodeForm> codes;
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
  int64_t block_panels = 1;
  bool rows_outermost = false;  // threads then share out the rows, and else the panels
  Source source = Source::copied;
  Blocks depth;
  // Steps of the depth between pauses for prefetching; 0 for none.
  int64_t pause_steps = 0;
  // A tile's rows are one pixel of several images, and it leaves out the taps that meet padding.
  bool skips_padding = false;
  Expr cycles;
};

}  // namespace tensmith::cpu
