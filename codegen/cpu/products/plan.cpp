#include "codegen/cpu/products/plan.h"

#include <algorithm>
#include <bit>

#include "codegen/cpu/bodies/costs.h"
#include "ir/counters.h"
#include "ir/kernel_body.h"
#include "ir/register_tile.h"

namespace tensmith::cpu {
namespace {

constexpr int64_t kMaxBlockTiles = 24;
// Threads finish together only if there are a good many tasks.
constexpr int64_t kWantedTasks = 16;
constexpr int64_t kMinBlockTiles = 4;
constexpr int64_t kMinCopyingTiles = 16;
// Threads that share a block of rows each screen it.
constexpr int64_t kMaxScreenedTiles = 8;
constexpr int64_t kMaxUnitTiles = 8;
constexpr int64_t kTilesWorthCopying = 3;
constexpr int64_t kTilesWorthWidening = 6;
// Also the longest chain of additions, and within the run of zeros that stands in for padding.
constexpr int64_t kMaxBlockDepth = 1024;
// Up to these many tiles, a product that streams is faster than one that takes a panel at a time.
constexpr int64_t kMaxStreamingTiles = 4;
constexpr int64_t kStreamedDepth = 16;
constexpr int64_t kStreamedRunBytes = 2 << 10;
// Between two pauses for prefetching. Longer runs make bursts of fetches that stall the tile, and
// shorter ones spend too much on counting.
constexpr int64_t kPauseMultiplyAdds = 192;
constexpr int64_t kStreamingPauseSteps = 4;
constexpr int64_t kMaxPauseSteps = 16;
constexpr int64_t kRarePauseSteps = 32;
constexpr int64_t kDeepBlock = 256;
// Fewer tiles have too little arithmetic to hide the fetching of what the hardware foresees anyway.
constexpr int64_t kTilesWorthPrefetching = 4;
constexpr int64_t kLineChannels = 16;
// The copy is unrolled over the taps.
constexpr int64_t kMaxInterleavedTaps = 25;
// In a larger image, under a sixth of the taps of a 3x3 filter meet padding.
constexpr int64_t kSmallImagePixels = 81;

using Source = ProductPlan::Source;

int64_t panel_of(const Stage& stage, const Target& target) {
  if (stage.panel != 0) return stage.panel;
  return panel_columns(target, stage.term.back().dtype, extents_of(stage.parallel).back());
}

bool is_contiguous_along(const Body& factor, const Expr& counter) {
  return plain_load(factor) != nullptr && stride_along(factor[0].index, counter) == Expr(1);
}

// Whether the depth is a few taps, which lie closer together than the channels that follow them.
bool has_interleaved_taps(const Stage& stage) {
  if (stage.serial.size() < 2 || plain_load(stage.factor) == nullptr) return false;
  const Op& load = stage.factor[0];
  const auto taps = std::span(stage.serial).first(stage.serial.size() - 1);
  const Expr count = count_of(taps);
  const int64_t apart = std::min(distance_along(load, stage.serial.back()),
                                 distance_along(load, stage.parallel.back()));
  return count.is_constant() && count.constant() > 0 && count.constant() <= kMaxInterleavedTaps &&
         std::ranges::all_of(taps,
                             [&](const Expr& tap) { return distance_along(load, tap) < apart; });
}

Source source_of(const Stage& stage, const ProductPlan& plan) {
  const Expr& tiles = plan.tiles;
  if (plan.codes) return Source::unpacked;
  if (stage.panel != 0) {
    if (stage.factor.size() != 1) return Source::copied;
    const int64_t bits = bit_width(stage.factor[0].dtype) * plan.word_steps();
    return bits < 32 && typical(tiles) >= kTilesWorthWidening ? Source::widened : Source::packed;
  }
  if (!stage.serial.empty() && is_contiguous_along(stage.factor, stage.serial.back())) {
    return Source::transposed;
  }
  if (has_interleaved_taps(stage)) return Source::interleaved;
  const Expr& column = stage.parallel.back();
  const bool in_place = provably_less_equal(tiles, kTilesWorthCopying - 1) &&
                        mod(extent_of(column), plan.panel) == 0 &&
                        is_contiguous_along(stage.factor, column);
  return in_place ? Source::in_place : Source::copied;
}

// The unit takes a panel's words in the order of the depth, as one run.
bool fits_matrix_unit(const Stage& stage, const Target& target, std::optional<Dot> dot) {
  const Shape depth = extents_of(stage.serial);
  if (!dot || stage.panel != kUnitTile ||
      !suits_matrix_unit(target, dot, product(depth), extent_of(stage.parallel.back()))) {
    return false;
  }
  const Expr index = stage.factor[0].index;
  const Expr start = substitute(index, Point().with(stage.serial, Exprs(depth.size())).counters);
  return index - start == position_of(stage.serial) * kUnitTile * steps_of(*dot);
}

Expr bytes_of(const Expr& elements, DType dtype) { return elements * (bit_width(dtype) / 8); }

int64_t panels_per_task(const Stage& stage, const Target& target, const ProductPlan& plan) {
  const Expr factor_bytes = bytes_of(count_of(stage.serial) * plan.columns, plan.dtype);
  if (stage.panel != 0 || stage.serial.size() != 1 ||
      !is_contiguous_along(stage.factor, plan.column_dimension) ||
      !provably_less_equal(plan.tiles, kMaxStreamingTiles) ||
      !provably_less_equal(target.l2_bytes / 2, factor_bytes)) {
    return 1;
  }
  const int64_t run = kStreamedRunBytes / bytes_of(plan.panel, plan.dtype).constant();
  return even_part(plan.panels, std::clamp<int64_t>(typical(plan.panels) / 2, 1, run));
}

// Lines that lie a power of two apart compete for a few sets of the cache.
int64_t bytes_of_cache_per_step(const Op& load, const Expr& counter) {
  const int64_t distance = distance_along(load, counter);
  return (distance & -distance) * bit_width(load.dtype) / 8;
}

int64_t block_depth(const Stage& stage, const Target& target, const ProductPlan& plan) {
  if (plan.streams()) return kStreamedDepth;
  if (plan.copies_rows()) return count_of(stage.serial).constant();
  // The block, the next one and the rows all stay in the second-level cache. For packed weights,
  // blocks small enough for the first level measured a fifth slower.
  const int64_t row_bytes = bytes_of(plan.panel, plan.dtype).constant();
  const int64_t room = target.l2_bytes / 8;
  const int64_t deep = std::min(room / row_bytes, kMaxBlockDepth);
  if (stage.panel != 0 || stage.serial.size() != 1) return deep;
  const int64_t shallow = std::min(target.l1_bytes / 2 / row_bytes, deep);
  // The tiles of a transposed term share its cache lines.
  if (distance_along(stage.term[0], stage.serial[0]) > 1) return shallow;
  const int64_t step_bytes = bytes_of_cache_per_step(stage.factor[0], stage.serial[0]);
  // Many tiles pay for a slower copy, and gain more from long rows.
  const bool many = provably_less_equal(kMaxBlockTiles, plan.tiles);
  return std::clamp(room / std::max(step_bytes, row_bytes), many ? deep / 2 : shallow, deep);
}

Blocks cut_depth(const Stage& stage, const Target& target, const ProductPlan& plan) {
  int64_t capacity = std::max<int64_t>(block_depth(stage, target, plan), 1);
  const Shape extents = extents_of(stage.serial);
  Ints granules(extents.size(), 1);
  if (plan.codes) {
    granules.back() = plan.codes->group;
  } else if (plan.source == Source::transposed) {
    granules.back() = vector_lanes(target, plan.dtype);
  } else if (plan.source == Source::interleaved) {
    // All taps, of a whole number of the rows' cache lines.
    for (size_t axis = 0; axis + 1 < extents.size(); ++axis) {
      granules[axis] = extents[axis].constant();
    }
    const int64_t unit = product(to_exprs(granules)).constant() * kLineChannels;
    capacity = round_up(capacity, unit).constant();
    if (mod(extents.back(), kLineChannels) == 0) granules.back() = kLineChannels;
  }
  return {extents, capacity, granules};
}

// Whether the rows are the pixels of enough small, padded images to fill a tile with one of each.
bool has_small_images(const Stage& stage, const ProductPlan& plan) {
  const Exprs& guard = stage.term[0].guard;
  if (stage.panel != 0 || guard.empty() || plan.row_dimensions.size() < 2 ||
      stage.serial.size() < 2) {
    return false;
  }
  const Expr& image = plan.row_dimensions[0];
  const Expr pixels = count_of(std::span(plan.row_dimensions).subspan(1));
  return provably_less_equal(pixels, kSmallImagePixels) &&
         typical(extent_of(image)) >= plan.heights.back() &&
         std::ranges::none_of(guard, [&](const Expr& term) {
           return depends_on(term, image) || depends_on(term, stage.serial.back());
         });
}

// Operands that take little of the cache are likely to be in it.
bool is_small_product(const Stage& stage, const Target& target, const ProductPlan& plan) {
  const Expr depth = count_of(stage.serial);
  const Expr elements =
      count_of(plan.batch_dimensions) * (depth * plan.columns + plan.rows * (depth + plan.columns));
  return provably_less_equal(bytes_of(elements, plan.dtype), target.l2_bytes / 4);
}

int64_t steps_between_pauses(const Stage& stage, const Target& target, const ProductPlan& plan) {
  if (stage.panel != 0 || stage.serial.empty() || is_small_product(stage, target, plan) ||
      (plan.source == Source::transposed && plan.batch_dimensions.empty() &&
       provably_less_equal(plan.tiles, kTilesWorthPrefetching - 1))) {
    return 0;
  }
  if (plan.streams()) return kStreamingPauseSteps;
  const auto steps =
      static_cast<uint64_t>(kPauseMultiplyAdds * plan.lanes / (plan.heights.back() * plan.panel));
  // Many deep tiles have little to fetch for their arithmetic.
  const bool is_dense =
      provably_less_equal(kMaxBlockTiles, plan.tiles) && plan.depth.sizes().back() >= kDeepBlock;
  return is_dense ? kRarePauseSteps
                  : std::min(static_cast<int64_t>(std::bit_ceil(steps)), kMaxPauseSteps);
}

// Each block of rows reads all the panels. So blocks are large, unless the panels stay in the cache
// and the threads had better share out the rows.
int64_t most_unit_tiles(const Stage& stage, const Target& target, const ProductPlan& plan) {
  const int64_t row_bytes = bytes_of(count_of(stage.serial), plan.dtype).constant();
  const int64_t columns = typical(plan.columns);
  if (typical(plan.rows) > columns && row_bytes * columns <= target.l2_bytes / 2) return 1;
  return std::clamp<int64_t>(target.l2_bytes / 2 / (row_bytes * kUnitTile), 1, kMaxUnitTiles);
}

// Each block of rows makes its own copy, so copied panels get the larger blocks.
int64_t most_block_tiles(const Stage& stage, const Target& target, const ProductPlan& plan,
                         bool is_alone) {
  if (plan.uses_unit) return most_unit_tiles(stage, target, plan);
  if (is_screened(plan.dot)) {
    const Expr tile = bytes_of(count_of(stage.serial) * plan.heights.back(), plan.dtype);
    return std::clamp<int64_t>(target.l2_bytes / 3 / tile.constant(), 1, kMaxScreenedTiles);
  }
  const int64_t others = typical(count_of(plan.batch_dimensions) * plan.panels);
  if (!plan.copies() || plan.is_stored()) {
    const int64_t blocks = ceil_div(kWantedTasks, others).constant();
    return std::clamp(typical(plan.tiles) / blocks, kMinBlockTiles, kMaxBlockTiles);
  }
  const bool is_cheap = is_contiguous_along(stage.factor, plan.column_dimension);
  if (!is_alone || !is_cheap || !plan.tiles.is_constant()) return 2 * kMaxBlockTiles;
  const Expr tiles = ceil_div(plan.tiles, ceil_div(kWantedTasks / 2, others));
  return std::clamp(tiles.constant(), kMinCopyingTiles, 2 * kMaxBlockTiles);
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

std::optional<Dot> dot_of(const Stage& product, const Target& target) {
  if (product.panel == 0) return std::nullopt;
  return dot_of(target, product.term.back().dtype, product.factor.back().dtype);
}

ProductPlan::ProductPlan(const Stage& stage, const Target& target, bool is_alone)
    : dot(dot_of(stage, target)),
      uses_unit(is_alone && fits_matrix_unit(stage, target, dot)),
      codes(code_form_of(stage)),
      dtype(is_float(stage.term.back().dtype) ? compute_type(stage.term.back().dtype) : DType::i32),
      batch_dimensions(stage.parallel.begin(), stage.parallel.end() - 1 - stage.row_rank),
      row_dimensions(stage.parallel.end() - 1 - stage.row_rank, stage.parallel.end() - 1),
      column_dimension(stage.parallel.back()),
      rows(count_of(row_dimensions)),
      columns(extents_of(stage.parallel).back()),
      lanes(std::min(vector_lanes(target, dtype), panel_of(stage, target))),
      panel(panel_of(stage, target)),
      panels(ceil_div(columns, panel)),
      heights(uses_unit ? Ints{kUnitTile}
                        : tile_heights(rows, tile_rows(target, panel / lanes, dot))),
      tiles(ceil_div(rows, heights.back())),
      block_panels(is_alone ? panels_per_task(stage, target, *this) : 1),
      source(source_of(stage, *this)),
      depth(cut_depth(stage, target, *this)),
      skips_padding(has_small_images(stage, *this)) {
  if (skips_padding) std::ranges::rotate(row_dimensions, row_dimensions.begin() + 1);
  if (is_alone) pause_steps = steps_between_pauses(stage, target, *this);

  const Expr batches = count_of(batch_dimensions);
  const int64_t limit = most_block_tiles(stage, target, *this, is_alone);
  block_tiles = tiles.is_constant() ? ceil_div(tiles, ceil_div(tiles, limit)).constant()
                                    : std::clamp<int64_t>(tiles.bounds().high, 1, limit);
  row_blocks = provably_less_equal(tiles, block_tiles) ? 1 : ceil_div(tiles, block_tiles);
  int64_t least_rows = 1;
  for (const Expr& extent : extents_of(row_dimensions)) {
    least_rows *= std::max<int64_t>(extent.bounds().low, 1);
  }
  rows_outermost = least_rows > typical(columns) || copies_rows();

  const Expr steps = batches * panels * count_of(stage.serial);
  const double vectors = static_cast<double>(panel) / static_cast<double>(lanes);
  const double factor_cycles = cycles_of(stage.factor, column_dimension, lanes);
  const double epilogue_cycles = cycles_of(stage.epilogue, column_dimension, lanes);
  cycles = times(steps * rows, vectors / (uses_unit ? kUnitSide / 2 : 2)) +
           times(steps, vectors * (source == Source::copied ? factor_cycles : 2)) +
           times(batches * panels * rows, vectors * epilogue_cycles);
}

Point ProductPlan::at_row(const Point& point, const Expr& row) const {
  return point.with(row_dimensions, unflatten(row, extents_of(row_dimensions)));
}

Range ProductPlan::rows_of_tile(const Expr& tile) const {
  if (!rows.is_constant() || uses_unit) {
    const Expr begin = tile * heights.back();
    return {begin, min(heights.back(), rows - begin)};
  }
  const Expr taller = rows - tiles * heights.front();  // how many tiles have one row more
  return {tile * heights.front() + min(tile, taller), heights.front() + is_less(tile, taller)};
}

}  // namespace tensmith::cpu
