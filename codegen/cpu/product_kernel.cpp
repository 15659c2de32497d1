#include "codegen/cpu/product_kernel.h"

#include <algorithm>

#include "codegen/cpu/body.h"
#include "codegen/cpu/conversions.h"
#include "codegen/cpu/costs.h"
#include "codegen/cpu/dot_products.h"
#include "codegen/cpu/memory.h"
#include "codegen/cpu/product_codes.h"
#include "codegen/cpu/product_panel.h"
#include "codegen/cpu/product_prefetch.h"
#include "codegen/cpu/product_screen.h"
#include "codegen/cpu/product_unit.h"
#include "codegen/cpu/product_words.h"

namespace tensmith::cpu {
namespace {

using Source = ProductPlan::Source;

// The innermost loop is unrolled until it has this many multiply-adds to pay for its counting.
constexpr int64_t kMultiplyAddsPerTrip = 24;
// Independent sums that keep two multiply-add units busy. A smaller tile splits its depth.
constexpr int64_t kBusySums = 8;
constexpr int64_t kMaxChains = 4;
// Below this depth, a tile's way through scratch memory costs over a percent of its time.
constexpr int64_t kShallowDepth = 256;
// An epilogue this cheap is unrolled across the panel.
constexpr double kCheapEpilogueCycles = 8;

class ProductEmitter {
 public:
  ProductEmitter(Frame& frame, const Stage& stage, bool is_alone)
      : frame_(frame),
        indices_(frame.indices),
        stage_(in_words(stage, frame.target)),
        plan_(stage_, frame.target, is_alone),
        vectors_(plan_.panel / plan_.lanes),
        depth_blocks_(max(product(plan_.depth.grid()), 1)),
        block_shape_(to_exprs(plan_.depth.sizes())) {
    const int64_t kept_tiles = depth_blocks_ == 1 ? 1 : plan_.block_panels * plan_.block_tiles;
    sums_ = frame.add_scratch(plan_.dtype, kept_tiles * plan_.heights.back() * plan_.panel);
    if (plan_.copies()) {
      copy_ = frame.add_scratch(copy_type(), product(block_shape_) * plan_.panel);
    }
  }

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
  bool whole_panels() const { return mod(plan_.columns, plan_.panel) == 0; }

  DType copy_type() const { return plan_.dot ? DType::i32 : plan_.dtype; }

  // Only codes have a way of their own for few rows.
  void by_row_count(absl::FunctionRef<void()> few, absl::FunctionRef<void()> many) {
    if (!codes_ || provably_less_equal(CodeMultiplier::kFewRows + 1, plan_.rows)) return many();
    const Val is_few = indices_.holds({CodeMultiplier::kFewRows - plan_.rows});
    is_few ? frame_.b.branch(is_few, few, many) : few();
  }

  void emit_few_rows(const Exprs& task) {
    block_ = block_at({}, task, 0, 0);
    indices_.loop(plan_.rows, [&](const Expr& row) {
      keep(codes_->multiply_row(row, block_.columns.begin), 0);
      finish({row, 1}, 0);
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
        .columns = {column,
                    whole_panels() ? plan_.panel : min(plan_.panel, plan_.columns - column)},
        .number = number,
        .depth = plan_.depth.ranges_at(indices_.point_at(number, plan_.depth.grid()))};
    // With no depth at all, one empty block still makes the zeros.
    const Expr steps = product(extents_of(stage_.serial));
    if (steps.bounds().low == 0) block.depth[0].count = min(block.depth[0].count, steps);
    return block;
  }

  // The next in depth, or else the first of the next task.
  ProductBlock block_after(Exprs task, const Expr& number, const Expr& panel) {
    Shape grid = task_grid();
    grid.push_back(depth_blocks_);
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
    indices_.loop(depth_blocks_, [&](const Expr& number) {
      indices_.loop(panels, [&](const Expr& panel) {
        block_ = block_at(outer, task, number, panel);
        if (plan_.pause_steps != 0) next_ = block_after(task, number, panel);
        if (plan_.copies()) copy_block();
        if (plan_.copies_rows()) take_rows(task);
        if (unit_) unit_->take_panel(stored_panel());
        indices_.loop(block_.tiles.count, [&](const Expr& tile) {
          const Expr kept = depth_blocks_ == 1 ? 0 : panel * plan_.block_tiles + tile;
          emit_tile(tile, kept * plan_.heights.back() * plan_.panel);
        });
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

  void copy_block() {
    if (codes_) return codes_->unpack(block_, copy_);
    if (plan_.source != Source::widened) return copy_panel(frame_, stage_, plan_, block_, copy_);
    const auto widen_row = [&](const Exprs& position, int64_t /*copy*/, const Vals& none) {
      for (int64_t vector = 0; vector < vectors_; ++vector) {
        store(frame_, copied_vector(position, vector), stored_vector(position, vector));
      }
      return none;
    };
    fold_depth({.unroll = 2, .step = widen_row}, {}, {});
  }

  void emit_tile(const Expr& tile, const Expr& kept) {
    Range rows = plan_.rows_of_tile(block_.tiles.begin + tile);
    rows.begin = indices_.counter_for(rows.begin, plan_.rows);
    if (unit_) {
      unit_->multiply(tile, rows.count, stored_panel(), scratch(sums_, kept));
      return finish(rows, kept);
    }
    std::optional<ProductPrefetcher> prefetcher;
    if (plan_.pause_steps != 0) prefetcher.emplace(frame_, stage_, plan_, block_, next_, tile);
    with_height(rows.count, 0, [&](int64_t height) {
      const Vals sums = multiply(rows, height, tile, prefetcher ? &*prefetcher : nullptr);
      finishes_in_registers() ? finish_in_registers(rows, sums) : keep(sums, kept);
    });
    if (finishes_in_registers()) return;
    if (screen_) screen_->add_listed(rows, stored_panel(), scratch(sums_, kept));
    frame_.b.when(indices_.holds({block_.number + 1 - depth_blocks_}), [&] { finish(rows, kept); });
  }

  void with_height(const Expr& rows, size_t choice, absl::FunctionRef<void(int64_t)> body) {
    const int64_t height = plan_.heights[choice];
    const Val fits = choice + 1 == plan_.heights.size() ? Val() : indices_.holds({height - rows});
    if (!fits) return body(height);
    frame_.b.branch(fits, [&] { body(height); }, [&] { with_height(rows, choice + 1, body); });
  }

  // How a tile goes through the depth block.
  struct Walk {
    Exprs rows;
    int64_t unroll = 1;
    ProductPrefetcher* prefetcher = nullptr;
    // Gets the position within the block, and which of a trip's copies it is.
    absl::FunctionRef<Vals(const Exprs&, int64_t, const Vals&)> step;
  };

  Vals fold_depth(const Walk& walk, const Exprs& outer, const Vals& initial) {
    if (block_.depth.empty()) return walk.step({}, 0, initial);
    if (outer.size() + 1 == block_.depth.size()) return fold_innermost(walk, outer, initial);
    return indices_.fold(block_.depth[outer.size()].count, initial,
                         [&](const Expr& at, const Vals& carried) {
                           Exprs position = outer;
                           position.push_back(at);
                           return fold_depth(walk, position, carried);
                         });
  }

  Vals fold_innermost(const Walk& walk, Exprs position, const Vals& initial) {
    const Expr& count = block_.depth.back().count;
    const int64_t copies = mod(count, walk.unroll) == 0 ? walk.unroll : 1;
    const Expr trips = floor_div(count, copies);
    position.emplace_back();
    const Val needed = plan_.skips_padding ? meets_image(walk.rows, position) : Val();
    const auto take_trips = [&](const Range& range, const Vals& before) {
      const auto take = [&] {
        return indices_.fold(range.count, before, [&](const Expr& trip, Vals sums) {
          for (int64_t copy = 0; copy < copies; ++copy) {
            position.back() = (range.begin + trip) * copies + copy;
            sums = walk.step(position, copy, sums);
          }
          return sums;
        });
      };
      return needed ? frame_.b.choose(needed, take, before) : take();
    };
    if (walk.prefetcher == nullptr) return take_trips({0, trips}, initial);

    const Blocks runs({trips}, plan_.pause_steps / copies, {1});
    Shape pauses = depth_counts();
    pauses.back() = runs.grid()[0];
    return indices_.fold(pauses.back(), initial, [&](const Expr& run, const Vals& sums) {
      position.back() = run;
      walk.prefetcher->emit_share(flatten(position, pauses), product(pauses));
      return take_trips(runs.ranges_at({&run, 1})[0], sums);
    });
  }

  // Whether the tap at this position lies inside the image for any of the rows.
  Val meets_image(const Exprs& rows, const Exprs& position) {
    Val any;
    for (const Expr& row : rows) {
      const Point point = plan_.at_row(block_.at_depth(stage_, position), row);
      Exprs guard = stage_.term[0].guard;
      for (Expr& term : guard) term = substitute(term, point.counters);
      const Val inside = indices_.holds(guard);
      if (!inside) return {};
      any = any ? any | inside : inside;
    }
    return any;
  }

  Shape depth_counts() const {
    Shape counts;
    for (const Range& range : block_.depth) counts.push_back(range.count);
    return counts;
  }

  void for_each_vector(absl::FunctionRef<void(const Span&)> body) {
    indices_.vector_loop(block_.columns.count, plan_.lanes, plan_.columns, body);
  }

  Place scratch(int buffer, const Expr& index) const {
    return {.buffer = buffer, .dtype = plan_.dtype, .index = index, .lanes = plan_.lanes};
  }

  Place copied_vector(const Exprs& position, int64_t vector) const {
    Place place = scratch(copy_, flatten(position, block_shape_) * plan_.panel +
                                     indices_.span_at(vector, plan_.lanes).position);
    place.dtype = copy_type();
    return place;
  }

  Place stored_row(const Exprs& position) const {
    const Op& load = stage_.factor[0];
    const Point point =
        block_.at_depth(stage_, position).with(plan_.column_dimension, block_.columns.begin);
    return {.buffer = load.buffer,
            .dtype = load.dtype,
            .index = substitute(load.index, point.counters),
            .lanes = plan_.lanes};
  }

  Place stored_panel() const { return stored_row(Exprs(block_.depth.size())); }

  int64_t word_steps() const { return plan_.dot ? steps_of(*plan_.dot) : 1; }

  Val stored_vector(const Exprs& position, int64_t vector) {
    Place place = stored_row(position);
    if (plan_.dot) {
      place.index = place.index + vector * plan_.lanes * word_steps();
      return load_words(frame_, *plan_.dot, place, plan_.lanes);
    }
    place.index = place.index + indices_.span_at(vector, plan_.lanes).position;
    return load(frame_, place);
  }

  // In every lane.
  Val term_at(const Point& point) {
    return splat(plan_.dot ? load_word(frame_, *plan_.dot, term_place(stage_, point))
                           : emit_body(frame_, stage_.term, point).back(),
                 plan_.lanes);
  }

  // Packed blocks follow one another in memory. The tiles share the work of fetching the next one,
  // so that it arrives evenly while they compute.
  void prefetch_next_block(const Expr& tile, const Exprs& position, int64_t unroll) {
    const Place start = stored_panel();
    const int64_t line = 8 * frame_.target.cache_line_bytes / bit_width(start.dtype);
    const int64_t row = plan_.panel * word_steps();
    const Expr stride = min(ceil_div(row, min(plan_.block_tiles, plan_.tiles)), line / unroll);
    const Shape counts = depth_counts();
    const Expr steps = product(counts);
    const Expr ahead = steps * row + (tile * steps + flatten(position, counts)) * stride;
    frame_.b.prefetch(address_of(frame_, start.buffer, start.dtype, start.index + ahead));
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
    const int64_t size = height * vectors_;
    int64_t chains = 1;
    while (chains < kMaxChains && chains * size < kBusySums &&
           (2 * chains * size) + vectors_ < frame_.target.vector_registers) {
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
      if (copy == 0 && plan_.is_stored()) prefetch_next_block(tile, position, unroll);
      Vals factors;
      for (int64_t vector = 0; vector < vectors_; ++vector) {
        factors.push_back(plan_.copies() ? load(frame_, copied_vector(position, vector))
                                         : stored_vector(position, vector));
      }
      for (int64_t row = 0; row < height; ++row) {
        const Val term =
            screen_ ? splat(screen_->word_at(rows.begin, row, position), plan_.lanes)
                    : term_at(plan_.at_row(block_.at_depth(stage_, position), row_numbers[row]));
        for (int64_t vector = 0; vector < vectors_; ++vector) {
          Val& sum = sums[(copy % chains * size) + (row * vectors_) + vector];
          sum = plan_.dot ? add_dot(frame_.target, *plan_.dot, term, factors[vector], sum)
                          : multiply_add(term, factors[vector], sum);
        }
      }
      return sums;
    };
    Vals tile_sums = fold_depth({row_numbers, unroll, prefetcher, step}, {}, zeros);
    for (int64_t at = size; at < chains * size; ++at)
      tile_sums[at % size] = tile_sums[at % size] + tile_sums[at];
    tile_sums.resize(size);
    return tile_sums;
  }

  // Adds the tile to what the earlier depth blocks gave.
  void keep(const Vals& sums, const Expr& kept) {
    const auto write = [&](bool adds) {
      for (int64_t vector = 0; vector < std::ssize(sums); ++vector) {
        const Place place = scratch(sums_, kept + indices_.span_at(vector, plan_.lanes).position);
        store(frame_, place, adds ? sums[vector] + load(frame_, place) : sums[vector]);
      }
    };
    if (block_.number == 0) return write(false);
    frame_.b.branch(indices_.holds({-block_.number}), [&] { write(false); }, [&] { write(true); });
  }

  bool unrolls_epilogue() const {
    return whole_panels() &&
           cycles_of(stage_.epilogue, plan_.column_dimension, plan_.lanes) <= kCheapEpilogueCycles;
  }

  bool finishes_in_registers() const {
    return depth_blocks_ == 1 && !screen_ && unrolls_epilogue() &&
           provably_less_equal(product(extents_of(stage_.serial)), kShallowDepth);
  }

  void finish_in_registers(const Range& rows, const Vals& sums) {
    for (int64_t row = 0; row < std::ssize(sums) / vectors_; ++row) {
      const bool exists = row == 0 || plan_.rows.is_constant();
      frame_.b.when(exists ? Val() : indices_.holds({rows.count - 1 - row}), [&] {
        const Point point = plan_.at_row(block_.batch, rows.begin + row);
        for (int64_t vector = 0; vector < vectors_; ++vector) {
          const Span span = indices_.span_at(vector, plan_.lanes);
          emit_body(frame_, stage_.epilogue,
                    point.across(plan_.column_dimension, block_.columns.begin, span, plan_.lanes),
                    sums[(row * vectors_) + vector]);
        }
      });
    }
  }

  // A loop over the stored tile compiles faster than code for each register.
  void finish(const Range& rows, const Expr& kept) {
    const bool unrolled = unrolls_epilogue();
    // Requantizing is a long chain too, and narrows a whole panel in few shuffles.
    const bool wide =
        whole_panels() &&
        (is_integer(plan_.dtype) ? is_contiguous(stage_.epilogue, plan_.column_dimension)
                                 : wants_wide_vectors(stage_.epilogue, plan_.column_dimension));
    const int64_t lanes = wide ? plan_.panel : plan_.lanes;
    indices_.loop(rows.count, [&](const Expr& row) {
      const Point point = plan_.at_row(block_.batch, rows.begin + row);
      const auto finish_vector = [&](const Span& span) {
        Place sums = scratch(sums_, kept + row * plan_.panel + span.position);
        sums.lanes = lanes;
        const Val sum = load(frame_, sums);
        emit_body(frame_, stage_.epilogue,
                  point.across(plan_.column_dimension, block_.columns.begin, span, lanes), sum);
      };
      if (!unrolled && !wide) return for_each_vector(finish_vector);
      for (int64_t vector = 0; vector < plan_.panel / lanes; ++vector) {
        finish_vector(indices_.span_at(vector, lanes));
      }
    });
  }

  Frame& frame_;
  Indices& indices_;
  const Stage stage_;
  const ProductPlan plan_;
  const int64_t vectors_;  // in a panel
  const Expr depth_blocks_;
  const Shape block_shape_;
  int sums_ = 0;  // scratch buffers
  int copy_ = 0;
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
  ProductEmitter emitter(frame, stage, /*is_alone=*/false);
  return {emitter.cycles(), [emitter](const Point& outer) mutable { emitter.emit_whole(outer); }};
}

}  // namespace tensmith::cpu
