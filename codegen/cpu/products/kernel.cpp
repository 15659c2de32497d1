#include "codegen/cpu/products/kernel.h"

#include <algorithm>
#include <memory>

#include "codegen/cpu/bodies/conversions.h"
#include "codegen/cpu/products/codes.h"
#include "codegen/cpu/products/depth.h"
#include "codegen/cpu/products/dot_products.h"
#include "codegen/cpu/products/panel.h"
#include "codegen/cpu/products/screen.h"
#include "codegen/cpu/products/sums.h"
#include "codegen/cpu/products/unit.h"
#include "codegen/cpu/products/words.h"
#include "ir/counters.h"

namespace tensmith::cpu {
namespace {

// The innermost loop is unrolled until it has this many multiply-adds to pay for its counting.
constexpr int64_t kMultiplyAddsPerTrip = 24;
// Independent sums that keep two multiply-add units busy. A smaller tile splits its depth.
constexpr int64_t kBusySums = 8;
constexpr int64_t kMaxChains = 4;

class ProductEmitter {
 public:
  ProductEmitter(Frame& frame, const Stage& stage, bool is_alone)
      : frame_(frame),
        indices_(frame.indices),
        stage_(in_words(stage, frame.target)),
        plan_(stage_, frame.target, is_alone),
        sums_(frame, stage_, plan_),
        panel_(frame, stage_, plan_) {}
  ProductEmitter(const ProductEmitter&) = delete;  // its parts refer to its stage and plan

  const Expr& cycles() const { return plan_.cycles; }

  KernelInterface emit_as_tasks() {
    if (plan_.codes) {
      codes_.emplace(frame_, stage_, plan_);
      by_row_count([&] { codes_->encode_terms(); }, [] {});
    }
    if (is_screened(plan_.dot)) screen_.emplace(frame_, stage_, plan_);
    if (plan_.uses_unit) unit_.emplace(frame_, stage_, plan_);
    if (plan_.copies_rows()) {
      taken_ = {.buffer = frame_.add_scratch(DType::i64, 1), .dtype = DType::i64};
      frame_.once_per_thread([&] { store(frame_, taken_, frame_.b.integer(-1)); });
    }
    const auto run = [&](const Exprs& task) {
      by_row_count([&] { emit_few_rows(task); }, [&] { emit_task({}, task); });
    };
    return frame_.run_tasks(task_grid(), plan_.cycles, run, [&] {
      if (unit_) unit_->release();
    });
  }

  // Within a larger kernel, the outer dimensions hold the batch.
  void emit_whole(const Point& outer) {
    indices_.loop(plan_.panels, [&](const Expr& panel) {
      indices_.loop(plan_.row_blocks,
                    [&](const Expr& rows) { emit_task(outer, in_task_order({}, rows, panel)); });
    });
  }

 private:
  // Only codes have a way of their own for few rows.
  void by_row_count(absl::FunctionRef<void()> few, absl::FunctionRef<void()> many) {
    if (!codes_ || provably_less_equal(CodeMultiplier::kFewRows + 1, plan_.rows)) return many();
    const Val is_few = indices_.holds({CodeMultiplier::kFewRows - plan_.rows});
    is_few ? frame_.b.branch(is_few, few, many) : few();
  }

  void emit_few_rows(const Exprs& task) {
    block_ = block_at({}, task, 0, 0);
    const Place slot = sums_.slot_of(0, 0);
    indices_.loop(plan_.rows, [&](const Expr& row) {
      sums_.keep(block_, codes_->multiply_row(row, block_.columns.begin), slot);
      sums_.finish(block_, {row, 1}, slot);
    });
  }

  Exprs in_task_order(Exprs batch, const Expr& rows, const Expr& columns) const {
    batch.push_back(plan_.rows_outermost ? rows : columns);
    batch.push_back(plan_.rows_outermost ? columns : rows);
    return batch;
  }

  Shape task_grid() const {
    return in_task_order(extents_of(plan_.batch_dimensions), plan_.row_blocks,
                         ceil_div(plan_.panels, plan_.block_panels));
  }

  Expr first_tile_of(const Exprs& task) const {
    return task[task.size() - (plan_.rows_outermost ? 2 : 1)] * plan_.block_tiles;
  }

  Expr first_panel_of(const Exprs& task) const {
    return task[task.size() - (plan_.rows_outermost ? 1 : 2)] * plan_.block_panels;
  }

  // `panel` counts within the task.
  ProductBlock block_at(const Point& outer, const Exprs& task, const Expr& number,
                        const Expr& panel) {
    const Expr tile = first_tile_of(task);
    const Expr column = (first_panel_of(task) + panel) * plan_.panel;
    ProductBlock block{
        .batch = outer.with(plan_.batch_dimensions, task),
        .tiles = {tile, min(plan_.block_tiles, plan_.tiles - tile)},
        .columns = {column, plan_.has_whole_panels() ? plan_.panel
                                                     : min(plan_.panel, plan_.columns - column)},
        .number = number,
        .depth = plan_.depth.ranges_at(indices_.point_at(number, plan_.depth.grid()))};
    // The one block of a depth that is 0 at run time is empty.
    const Expr steps = count_of(stage_.serial);
    if (steps.bounds().low == 0) block.depth[0].count = min(block.depth[0].count, steps);
    return block;
  }

  // The next in depth, or else the first of the next task.
  ProductBlock block_after(Exprs task, const Expr& number, const Expr& panel) {
    Shape grid = task_grid();
    grid.push_back(plan_.depth_blocks());
    task.push_back(number);
    const Expr count = product(grid);
    task = indices_.point_at(indices_.counter_for(min(flatten(task, grid) + 1, count - 1), count),
                             grid);
    return block_at({}, {task.begin(), task.end() - 1}, task.back(), panel);
  }

  void emit_task(const Point& outer, const Exprs& task) {
    const Expr panels = mod(plan_.panels, plan_.block_panels) == 0
                            ? plan_.block_panels
                            : min(plan_.block_panels, plan_.panels - first_panel_of(task));
    indices_.loop(plan_.depth_blocks(), [&](const Expr& number) {
      indices_.loop(panels, [&](const Expr& panel) {
        block_ = block_at(outer, task, number, panel);
        if (plan_.pause_steps != 0) next_ = block_after(task, number, panel);
        if (codes_) {
          codes_->unpack(block_, panel_.copy_buffer());
        } else if (plan_.copies()) {
          panel_.copy(block_);
        }
        if (plan_.copies_rows()) take_rows(task);
        if (unit_) unit_->take_panel(panel_.stored(block_));
        indices_.loop(block_.tiles.count,
                      [&](const Expr& tile) { emit_tile(tile, sums_.slot_of(panel, tile)); });
      });
    });
  }

  // The tasks that share a block of rows follow one another, so a thread seldom copies it twice.
  void take_rows(const Exprs& task) {
    const size_t rank = task.size() - 1;
    const Val number = indices_.value_of(
        flatten(std::span(task).first(rank), std::span<const Expr>(task_grid()).first(rank)));
    if (screen_) screen_->begin_block(block_);
    frame_.b.when(load(frame_, taken_) != number, [&] {
      store(frame_, taken_, number);
      if (screen_) screen_->take_rows(block_);
      if (unit_) unit_->take_rows(block_);
    });
  }

  void emit_tile(const Expr& tile, const Place& slot) {
    Range rows = plan_.rows_of_tile(block_.tiles.begin + tile);
    rows.begin = indices_.counter_for(rows.begin, plan_.rows);
    if (unit_) {
      unit_->multiply(tile, rows.count, panel_.stored(block_), slot);
      return sums_.finish(block_, rows, slot);
    }
    std::optional<ProductPrefetcher> prefetcher;
    if (plan_.pause_steps != 0) prefetcher.emplace(frame_, stage_, plan_, block_, next_, tile);
    const bool in_registers = sums_.finishes_in_registers();
    with_height(rows.count, 0, [&](int64_t height) {
      const Vals sums = multiply(rows, height, tile, prefetcher ? &*prefetcher : nullptr);
      in_registers ? sums_.finish_in_registers(block_, rows, sums) : sums_.keep(block_, sums, slot);
    });
    if (in_registers) return;
    if (screen_) screen_->add_listed(rows, panel_.stored(block_), slot);
    frame_.b.when(indices_.holds({block_.number + 1 - plan_.depth_blocks()}),
                  [&] { sums_.finish(block_, rows, slot); });
  }

  void with_height(const Expr& rows, size_t choice, absl::FunctionRef<void(int64_t)> body) {
    const int64_t height = plan_.heights[choice];
    const Val fits = choice + 1 == plan_.heights.size() ? Val() : indices_.holds({height - rows});
    if (!fits) return body(height);
    frame_.b.branch(fits, [&] { body(height); }, [&] { with_height(rows, choice + 1, body); });
  }

  // In every lane.
  Val term_at(const Point& point) {
    return splat(plan_.dot ? load_word(frame_, *plan_.dot, place_of(stage_.term[0], point))
                           : emit_body(frame_, stage_.term, point).back(),
                 plan_.lanes);
  }

  // The tile's sums over the depth block, row by row. A tile that is taller than the rows left
  // repeats the last of them.
  Vals multiply(const Range& rows, int64_t height, const Expr& tile,
                ProductPrefetcher* prefetcher) {
    Exprs row_numbers;
    for (int64_t row = 0; row < height; ++row) {
      const bool exists = row == 0 || plan_.rows.is_constant();
      row_numbers.push_back(
          exists ? rows.begin + row
                 : indices_.counter_for(min(rows.begin + row, plan_.rows - 1), plan_.rows));
    }
    const int64_t vectors = plan_.vectors();
    const int64_t size = height * vectors;
    int64_t chains = 1;
    while (chains < kMaxChains && chains * size < kBusySums &&
           (2 * chains * size) + vectors < frame_.target.vector_registers) {
      chains *= 2;
    }
    // Two steps of pairs spill with SSE, which overwrites an operand, and with smlal, which takes
    // its lane from only half of the registers.
    const bool is_tight =
        screen_ || (plan_.dot == Dot::i16_pairs && frame_.target.vector_bytes == 16);
    const int64_t unroll =
        std::max<int64_t>(chains, 2 * size <= kMultiplyAddsPerTrip && !is_tight ? 2 : 1);
    const Vals zeros(chains * size,
                     splat(constant_of(frame_.b, plan_.dtype, identity_of(Prim::add, plan_.dtype)),
                           plan_.lanes));
    const auto step = [&](const Exprs& position, int64_t copy, Vals sums) {
      if (copy == 0 && plan_.is_stored()) panel_.prefetch_next(block_, tile, position, unroll);
      Vals factors;
      for (int64_t vector = 0; vector < vectors; ++vector) {
        factors.push_back(panel_.vector_at(block_, position, vector));
      }
      for (int64_t row = 0; row < height; ++row) {
        const Val term =
            screen_ ? splat(screen_->word_at(rows.begin, row, position), plan_.lanes)
                    : term_at(plan_.at_row(block_.at_depth(stage_, position), row_numbers[row]));
        for (int64_t vector = 0; vector < vectors; ++vector) {
          Val& sum = sums[(copy % chains * size) + (row * vectors) + vector];
          sum = plan_.dot ? add_dot(frame_.target, *plan_.dot, term, factors[vector], sum)
                          : multiply_add(term, factors[vector], sum);
        }
      }
      return sums;
    };
    Vals tile_sums =
        fold_depth(frame_, stage_, plan_, block_, {row_numbers, unroll, prefetcher, step}, zeros);
    for (int64_t at = size; at < chains * size; ++at)
      tile_sums[at % size] = tile_sums[at % size] + tile_sums[at];
    tile_sums.resize(size);
    return tile_sums;
  }

  Frame& frame_;
  Indices& indices_;
  const Stage stage_;
  const ProductPlan plan_;
  TileSums sums_;
  Panel panel_;
  Place taken_;  // the number of the block of rows that the thread copied last
  std::optional<CodeMultiplier> codes_;
  std::optional<TermScreen> screen_;
  std::optional<MatrixUnit> unit_;

  // Where the code being emitted is.
  ProductBlock block_;
  ProductBlock next_;
};

}  // namespace

KernelInterface emit_product_kernel(Frame& frame, const Stage& stage) {
  return ProductEmitter(frame, stage, /*is_alone=*/true).emit_as_tasks();
}

StageCode product_stage(Frame& frame, const Stage& stage) {
  const auto emitter = std::make_shared<ProductEmitter>(frame, stage, /*is_alone=*/false);
  return {emitter->cycles(), [emitter](const Point& outer) { emitter->emit_whole(outer); }};
}

}  // namespace tensmith::cpu
