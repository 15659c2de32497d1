// The end of a product's block. The sums pass through shared memory, so that a warp stores whole
// lines, in a rolled loop.
#pragma once

#include "codegen/cuda/bodies/body.h"
#include "codegen/cuda/products/tiling.h"

namespace tensmith::cuda {

class TileEpilogue {
 public:
  // Counters that are bound.
  struct Place {
    Expr tile_row, tile_column, thread, slice;
  };

  TileEpilogue(Writer& out, const ProductForm& form, const ProductTiling& tiling, Place place,
               Body body);

  // Starts on its operands while the pipeline fills. What all rows share, such as a bias, goes to
  // registers if there are any to spare; the others, such as a residual, go to the L2 cache.
  void load_ahead();

  // Takes the warps' `sums`, once no thread uses shared memory any more.
  void finish();

 private:
  void keep_in_registers(const Op& load);
  void prefetch(const Op& load);
  void declare_results();
  int64_t rows_together() const;
  void finish_rows(const Exprs& local_rows, const Expr& column);

  Writer& out_;
  const ProductForm& form_;
  const ProductTiling& tiling_;
  Place place_;
  Body body_;
  int64_t run_;   // of columns, which a thread keeps from row to row
  int64_t line_;  // threads for a row
  Expr runs_;     // in a row of the whole result
  Expr own_run_;  // among those, or past them
  std::vector<std::pair<Op, Texts>> loaded_;
};

}  // namespace tensmith::cuda
