#include "codegen/cpu/products/prefetch.h"

#include <algorithm>

#include "codegen/cpu/bodies/costs.h"
#include "codegen/cpu/bodies/memory.h"
#include "ir/kernel_body.h"

namespace tensmith::cpu {
namespace {

// Fetched together, which pays for finding their address.
constexpr int64_t kPieceLines = 4;
// With more, the term is in the cache for nearly all of them.
constexpr int64_t kFewPanels = 4;

}  // namespace

ProductPrefetcher::ProductPrefetcher(Frame& frame, const Stage& stage, const ProductPlan& plan,
                                     const ProductBlock& block, const ProductBlock& next,
                                     const Expr& tile)
    : frame_(frame), stage_(stage), plan_(plan), block_(block), next_(next), tile_(tile) {
  Indices& indices = frame.indices;
  const Val stays = indices.holds({block.tiles.count - 2 - tile});
  const auto pick = [&](const Expr& here, const Expr& there, const Expr& extent) {
    if (!stays || here == there) return here;
    return indices.counter_for(select(stays, indices.value_of(here), indices.value_of(there)),
                               extent);
  };
  const auto pick_counter = [&](const Expr& counter, const Expr& here, const Expr& there) {
    next_tile_.counters[counter] = pick(here, there, extent_of(counter));
  };
  for (const Expr& counter : plan.batch_dimensions) {
    pick_counter(counter, block.batch.counters.at(counter), next.batch.counters.at(counter));
  }
  pick_counter(plan.column_dimension, block.columns.begin, next.columns.begin);
  const Expr next_tile = pick(block.tiles.begin + tile + 1, next.tiles.begin, plan.tiles);
  next_row_ = indices.counter_for(plan.rows_of_tile(next_tile).begin, plan.rows);
  const Expr blocks = plan.depth_blocks();
  next_finishes_ = is_less(blocks - 2, pick(block.number, next.number, blocks));
}

void ProductPrefetcher::emit_share(const Expr& pause, const Expr& pauses) {
  const Expr share = tile_ * pauses + pause;
  const Expr shares = block_.tiles.count * pauses;
  if (stage_.factor.size() == 1 && stage_.factor[0].kind == Op::Kind::load) {
    fetch_next_block(stage_.factor[0], plan_.column_dimension, {next_.columns.begin, plan_.panel},
                     share, shares);
  }
  if (plan_.streams()) return;
  if (has_distant_terms()) {
    const Expr first =
        frame_.indices.counter_for(plan_.rows_of_tile(next_.tiles.begin).begin, plan_.rows);
    const int64_t rows =
        std::min(plan_.block_tiles * plan_.heights.back(), plan_.rows.bounds().high);
    fetch_next_block(stage_.term[0], plan_.row_dimensions[0], {first, rows}, share, shares);
  }
  fetch_next_results(pause, pauses);
}

// The hardware follows long rows by itself, and those of a convolution overlap.
bool ProductPrefetcher::has_distant_terms() const {
  if (stage_.serial.size() != 1 || plan_.row_dimensions.size() != 1) return false;
  const Op& load = stage_.term[0];
  return distance_along(load, stage_.serial[0]) != 1 ||
         (!plan_.batch_dimensions.empty() && provably_less_equal(plan_.panels, kFewPanels));
}

// An operand's block is runs of memory, along either its own dimension or the last of the depth.
void ProductPrefetcher::fetch_next_block(const Op& load, const Expr& dimension, const Range& range,
                                         const Expr& share, const Expr& shares) {
  Exprs dimensions = stage_.serial;
  Ints sizes = plan_.depth.sizes();
  dimensions.push_back(dimension);
  sizes.push_back(range.count.constant());
  Point start = next_.at_depth(stage_, Exprs(stage_.serial.size())).with(dimension, range.begin);
  if (plan_.source == ProductPlan::Source::interleaved) {
    dimensions.erase(dimensions.begin(), dimensions.end() - 2);
    sizes.erase(sizes.begin(), sizes.end() - 2);
  }
  const size_t last = sizes.size() - 1;
  if (distance_along(load, dimensions[last - 1]) < distance_along(load, dimensions[last])) {
    std::swap(dimensions[last - 1], dimensions[last]);
    std::swap(sizes[last - 1], sizes[last]);
  }
  const int64_t distance = distance_along(load, dimensions[last]);
  if (distance == 0 || distance > kPieceLines * line_of(load)) return;
  const int64_t run = sizes[last] * distance;
  const int64_t piece = std::min(run, kPieceLines * line_of(load));
  sizes[last] = ceil_div(run, piece).constant();
  const Shape pieces = to_exprs(sizes);
  for_share_of(product(pieces), share, shares, [&](const Expr& number) {
    const Exprs at = frame_.indices.point_at(number, pieces);
    for (size_t axis = 0; axis < last; ++axis) {
      start = start.with(dimensions[axis], start.counters.at(dimensions[axis]) + at[axis]);
    }
    fetch(load, substitute(load.index, start.counters) + at[last] * piece, piece);
  });
}

void ProductPrefetcher::fetch_next_results(const Expr& pause, const Expr& pauses) {
  if (plan_.row_dimensions.empty() || has_lookup(stage_.epilogue)) return;
  const auto is_streamed = [&](const Op& op) {
    return is_access(op) && distance_along(op, plan_.column_dimension) == 1 &&
           depends_on(op.index, plan_.row_dimensions.back());
  };
  if (std::ranges::none_of(stage_.epilogue, is_streamed)) return;
  frame_.b.when(frame_.indices.holds({next_finishes_ - 1}), [&] {
    for_share_of(plan_.heights.back(), pause, pauses, [&](const Expr& row) {
      const Point point = plan_.at_row(next_tile_, next_row_ + row);
      for (const Op& op : stage_.epilogue) {
        if (is_streamed(op)) fetch(op, substitute(op.index, point.counters), plan_.panel);
      }
    });
  });
}

void ProductPrefetcher::for_share_of(const Expr& items, const Expr& share, const Expr& shares,
                                     absl::FunctionRef<void(const Expr&)> visit) {
  Indices& indices = frame_.indices;
  const Expr each = indices.counter_for(ceil_div(items, max(shares, 1)), items + 1);
  const Expr end = items - (shares - 1 - share) * each;
  const auto visit_at = [&](const Expr& item) { visit(indices.counter_for(item, items)); };
  if (each == 1) return frame_.b.when(indices.holds({end - 1}), [&] { visit_at(end - 1); });
  const Expr count = min(each, end);
  indices.loop(count, [&](const Expr& at) { visit_at(end - count + at); });
}

void ProductPrefetcher::fetch(const Op& access, const Expr& index, int64_t elements) {
  for (int64_t offset = 0; offset < elements; offset += line_of(access)) {
    frame_.b.prefetch(address_of(frame_, access.buffer, access.dtype, index + offset));
  }
}

int64_t ProductPrefetcher::line_of(const Op& access) const {
  return 8 * frame_.target.cache_line_bytes / bit_width(access.dtype);
}

}  // namespace tensmith::cpu
