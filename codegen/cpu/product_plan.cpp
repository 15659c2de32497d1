#include "codegen/cpu/product_plan.h"

#include <algorithm>

#include "codegen/cpu/costs.h"
#include "ir/register_tile.h"

namespace tensmith::cpu {
namespace {

constexpr int64_t kMaxBlockTiles = 24;
// Threads finish together only if there are a good many tasks.
constexpr int64_t kWantedTasks = 16;
constexpr int64_t kMinBlockTiles = 4;
constexpr int64_t kTilesWorthCopying = 3;
// Also the longest chain of additions, and within the run of zeros that stands in for padding.
constexpr int64_t kMaxBlockDepth = 1024;

int64_t panel_of(const Stage& stage, const Target& target) {
  if (stage.panel != 0) return stage.panel;
  return panel_columns(target, stage.term.back().dtype, extents_of(stage.parallel).back());
}

bool is_contiguous_along(const Body& factor, const Expr& counter) {
  return factor.size() == 1 && factor[0].kind == Op::Kind::load && factor[0].guard.empty() &&
         stride_along(factor[0].index, counter) == Expr(1);
}

bool is_transposed(const Stage& stage) {
  return stage.panel == 0 && stage.serial.size() == 1 &&
         is_contiguous_along(stage.factor, stage.serial[0]);
}

Blocks depth_blocks(const Stage& stage, const Target& target) {
  const int64_t row_bytes =
      panel_of(stage, target) * bit_width(compute_type(stage.term.back().dtype)) / 8;
  // The block, the next one and the rows all stay in the second-level cache. Blocks small enough
  // for the first level measured a fifth slower.
  const int64_t capacity = std::min(target.l2_bytes / 8 / row_bytes, kMaxBlockDepth);
  const int64_t granule = is_transposed(stage) ? vector_lanes(target, stage.term.back().dtype) : 1;
  return {extents_of(stage.serial), capacity, Ints(stage.serial.size(), granule)};
}

// A known row count is shared out evenly, so that no tile is much too short to fill the pipelines.
Ints tile_heights(const Expr& rows, int64_t tallest) {
  Ints heights = {1, (tallest + 1) / 2, tallest};
  if (rows.is_constant()) {
    const Expr tiles = ceil_div(rows, tallest);
    heights = to_ints({floor_div(rows, tiles), ceil_div(rows, tiles)});
  }
  heights.erase(std::unique(heights.begin(), heights.end()), heights.end());
  return heights;
}

}  // namespace

ProductPlan::ProductPlan(const Stage& stage, const Target& target)
    : dtype(compute_type(stage.term.back().dtype)),
      batch_dimensions(stage.parallel.begin(), stage.parallel.end() - 1 - stage.row_rank),
      row_dimensions(stage.parallel.end() - 1 - stage.row_rank, stage.parallel.end() - 1),
      column_dimension(stage.parallel.back()),
      rows(product(extents_of(row_dimensions))),
      columns(extents_of(stage.parallel).back()),
      lanes(std::min(vector_lanes(target, dtype), panel_of(stage, target))),
      panel(panel_of(stage, target)),
      panels(ceil_div(columns, panel)),
      heights(tile_heights(rows, tile_rows(target, panel / lanes))),
      tiles(ceil_div(rows, heights.back())),
      depth(depth_blocks(stage, target)) {
  if (stage.panel != 0) {
    source = Source::packed;
  } else if (is_transposed(stage)) {
    source = Source::transposed;
  } else if (provably_less_equal(tiles, kTilesWorthCopying - 1) && mod(columns, panel) == 0 &&
             is_contiguous_along(stage.factor, column_dimension)) {
    source = Source::in_place;
  }

  // Each block of rows makes its own copy, so copied panels get the larger blocks.
  const Expr batches = product(extents_of(batch_dimensions));
  int64_t limit = copies() ? 2 * kMaxBlockTiles : kMaxBlockTiles;
  if (!copies()) {
    const int64_t wanted_blocks = ceil_div(kWantedTasks, typical(batches * panels)).constant();
    limit = std::clamp(typical(tiles) / wanted_blocks, kMinBlockTiles, limit);
  }
  block_tiles = tiles.is_constant() ? ceil_div(tiles, ceil_div(tiles, limit)).constant()
                                    : std::clamp<int64_t>(tiles.bounds().high, 1, limit);
  row_blocks = provably_less_equal(tiles, block_tiles) ? 1 : ceil_div(tiles, block_tiles);
  int64_t least_rows = 1;
  for (const Expr& extent : extents_of(row_dimensions)) {
    least_rows *= std::max<int64_t>(extent.bounds().low, 1);
  }
  rows_outermost = least_rows > typical(columns);

  const Expr steps = batches * panels * product(extents_of(stage.serial));
  const double vectors = static_cast<double>(panel) / static_cast<double>(lanes);
  const double factor_cycles = cycles_of(stage.factor, column_dimension, lanes);
  const double epilogue_cycles = cycles_of(stage.epilogue, column_dimension, lanes);
  cycles = times(steps * rows, vectors / 2) +
           times(steps, vectors * (source == Source::copied ? factor_cycles : 2)) +
           times(batches * panels * rows, vectors * epilogue_cycles);
}

Range ProductPlan::rows_of_tile(const Expr& tile) const {
  if (!rows.is_constant()) {
    const Expr begin = tile * heights.back();
    return {begin, min(heights.back(), rows - begin)};
  }
  const Expr taller = rows - tiles * heights.front();  // how many tiles have one row more
  return {tile * heights.front() + min(tile, taller), heights.front() + is_less(tile, taller)};
}

}  // namespace tensmith::cpu
