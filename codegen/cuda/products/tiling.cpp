#include "codegen/cuda/products/tiling.h"

#include <algorithm>
#include <cmath>

#include "codegen/cuda/bodies/scalar.h"
#include "codegen/cuda/products/cost.h"
#include "ir/error.h"

namespace tensmith::cuda {
namespace {

constexpr int64_t kLeastStages = 3;
constexpr int64_t kMostStages = 4;
// A size that is open gets middling tiles, and the depth is split at run time where they are few.
constexpr int64_t kOpenSize = 1024;
// If it can be as small as this, like a number of tokens, it gets tiles for that too.
constexpr int64_t kShortSize = 16;

double likely(const Expr& counter, int64_t least) {
  const Expr size = extent_of(counter);
  const auto [low, high] = size.bounds();
  const int64_t guess = std::clamp(std::max(sample_value(size), least), low, high);
  return static_cast<double>(std::max<int64_t>(guess, 1));
}

// All shapes of a block of four or eight warps, with no pipeline yet.
std::vector<ProductTiling> shapes_for(const ProductForm& form) {
  const int64_t bytes = bytes_of(form.tile_type);
  // The sums of a thread stay within 128 registers on tensor cores, and 64 otherwise.
  const int64_t most_sums = form.on_tensor_cores ? 4096 : 8192 / bytes;
  const int64_t least_side = form.on_tensor_cores ? 16 : 8;
  const int64_t least_slice_bytes = form.on_tensor_cores ? 2 * kPackBytes : kPackBytes;
  std::vector<ProductTiling> shapes;
  const auto add_blocks = [&](int64_t rows, int64_t columns, int64_t warps) {
    for (int64_t down = 1; down <= warps; down *= 2) {
      // The epilogue needs a thread for each column.
      const int64_t most_across = std::min(warps / down, warps * kWarpThreads / columns);
      for (int64_t across = 1; across <= most_across; across *= 2) {
        const int64_t slices = warps / (down * across);
        for (int64_t line = std::max<int64_t>(slices * least_slice_bytes, 32); line <= 512;
             line *= 2) {
          shapes.push_back({down * rows, across * columns, line / bytes, rows, columns, slices});
        }
      }
    }
  };
  for (int64_t rows = least_side; rows <= 64; rows *= 2) {
    for (int64_t columns = least_side; columns <= 64 && rows * columns <= most_sums; columns *= 2) {
      add_blocks(rows, columns, 4);
      add_blocks(rows, columns, 8);
    }
  }
  return shapes;
}

// False if shared memory is too small. The results take the operands' place at the end.
bool add_pipeline(ProductTiling& tiling, const ProductForm& form, const Target& target) {
  const int64_t room = std::min(kTileSharedBytes, target.shared_bytes);
  const int64_t stage = (tiling.rows + tiling.columns) * tiling.depth * bytes_of(form.tile_type);
  const int64_t results = tiling.rows * tiling.columns * tiling.slices * bytes_of(form.sum_type());
  if (std::max(stage * kLeastStages, results) > room) return false;
  const int64_t most_steps =
      std::max<int64_t>(ceil_div(extent_of(form.depth), tiling.depth).bounds().high, 1);
  const int64_t slots = std::min({room / stage, kMostStages, most_steps});
  tiling.stages = slots == most_steps ? slots + 1 : slots;
  tiling.shared_bytes = std::max(slots * stage, results);
  return true;
}

// As many as fill the multiprocessors, where the steps take much longer than a launch.
Expr splits_for(const ProductTiling& tiling, const Expr& tiles, const Expr& steps,
                const ProductCost& cost, const Target& target) {
  const auto launch_steps =
      static_cast<int64_t>(std::ceil(kLaunchCycles / cost.step_cycles(tiling, 1)));
  const Expr most = floor_div(steps, std::max<int64_t>(launch_steps / 2, 1));
  const Expr splits = min(floor_div(target.multiprocessors, max(tiles, 1)), most);
  return max(splits * is_less(2 * launch_steps, steps), 1);
}

ProductTiling best_for(const ProductForm& form, const Target& target,
                       const ProductCost::Sizes& sizes) {
  const ProductCost cost(form, target, sizes);
  ProductTiling best;
  double least_cycles = std::numeric_limits<double>::infinity();
  for (ProductTiling& tiling : shapes_for(form)) {
    if (!cost.fits(tiling) || !add_pipeline(tiling, form, target)) continue;
    const double fill = target.multiprocessors / cost.tiles(tiling);
    for (const double wanted : {1.0, std::floor(fill), std::floor(kResidentTiles * fill)}) {
      const double share = std::ceil(cost.steps(tiling) / std::max(wanted, 1.0));
      const double splits = std::ceil(cost.steps(tiling) / share);
      const double cycles = cost.cycles(tiling, splits);
      if (cycles >= least_cycles) continue;
      least_cycles = cycles;
      best = tiling;
      best.splits = static_cast<int64_t>(splits);
    }
  }
  if (best.rows == 0) bug("no tile suits a product");
  if (cost.tiles(best) <= kResidentTiles * target.multiprocessors) {
    best.spare_registers = cost.spare_registers(best);
  }
  if (form.has_fixed_sizes()) return best;
  const Expr tiles = extent_of(form.batch) * ceil_div(extent_of(form.left.place), best.rows) *
                     ceil_div(extent_of(form.right.place), best.columns);
  best.splits = splits_for(best, tiles, ceil_div(extent_of(form.depth), best.depth), cost, target);
  return best;
}

double cycles_at(const ProductTiling& tiling, const ProductForm& form, const Target& target,
                 const ProductCost::Sizes& sizes) {
  const ProductCost cost(form, target, sizes);
  const Expr splits = splits_for(tiling, static_cast<int64_t>(cost.tiles(tiling)),
                                 static_cast<int64_t>(cost.steps(tiling)), cost, target);
  return cost.cycles(tiling, static_cast<double>(splits.constant()));
}

// Whether a fixed matrix may meet very few rows or columns. An image, which has padding, is not so
// small.
bool may_be_short(const ProductForm& form) {
  const Expr rows = extent_of(form.left.place);
  const Expr columns = extent_of(form.right.place);
  const ProductOperand& open = rows.is_constant() ? form.right : form.left;
  const Expr size = extent_of(open.place);
  const auto least = [](const Expr& symbol) { return std::max<int64_t>(symbol.bounds().low, 1); };
  return (rows.is_constant() || columns.is_constant()) && extent_of(form.depth).is_constant() &&
         open.body[0].guard.empty() && size.bounds().high > kShortSize &&
         evaluate(size, least) <= kShortSize;
}

}  // namespace

std::vector<ProductTiling> choose_tilings(const ProductForm& form, const Target& target) {
  ProductCost::Sizes sizes{likely(form.batch, 1), likely(form.left.place, kOpenSize),
                           likely(form.right.place, kOpenSize), likely(form.depth, kOpenSize)};
  ProductTiling usual = best_for(form, target, sizes);
  if (!may_be_short(form)) return {usual};

  // A second kernel takes time to compile, so it must save as much as a launch costs.
  const bool has_open_rows = !extent_of(form.left.place).is_constant();
  const Expr open = extent_of(has_open_rows ? form.left.place : form.right.place);
  double& size = has_open_rows ? sizes.rows : sizes.columns;
  size = kShortSize;
  ProductTiling narrow = best_for(form, target, sizes);
  const auto gain = [&] {
    return cycles_at(usual, form, target, sizes) - cycles_at(narrow, form, target, sizes);
  };
  if (gain() < kLaunchCycles) return {usual};
  while (size < kOpenSize && gain() > 0) size += kShortSize;
  usual.condition = is_less(static_cast<int64_t>(size) - kShortSize, open);
  narrow.condition = 1 - usual.condition;
  return {usual, narrow};
}

}  // namespace tensmith::cuda
