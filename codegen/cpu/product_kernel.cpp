#include "codegen/cpu/product_kernel.h"

#include <algorithm>

#include "codegen/cpu/body.h"
#include "codegen/cpu/conversions.h"
#include "codegen/cpu/costs.h"
#include "codegen/cpu/memory.h"
#include "codegen/cpu/product_plan.h"
#include "codegen/cpu/shuffles.h"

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
  ProductEmitter(Frame& frame, const Stage& stage)
      : frame_(frame),
        indices_(frame.indices),
        stage_(stage),
        plan_(stage, frame.target),
        vectors_(plan_.panel / plan_.lanes),
        depth_blocks_(max(product(plan_.depth.grid()), 1)),
        block_shape_(to_exprs(plan_.depth.sizes())) {
    const int64_t kept_tiles = depth_blocks_ == 1 ? 1 : plan_.block_tiles;
    sums_ = frame.add_scratch(plan_.dtype, kept_tiles * plan_.heights.back() * plan_.panel);
    if (plan_.copies()) {
      copy_ = frame.add_scratch(plan_.dtype, product(block_shape_) * plan_.panel);
    }
  }

  const Expr& cycles() const { return plan_.cycles; }

  KernelInterface emit_as_tasks() {
    Shape shape = extents_of(plan_.batch_dimensions);
    const size_t blocks_axis = shape.size() + (plan_.rows_outermost ? 0 : 1);
    const size_t panels_axis = shape.size() + (plan_.rows_outermost ? 1 : 0);
    shape.resize(shape.size() + 2);
    shape[blocks_axis] = plan_.row_blocks;
    shape[panels_axis] = plan_.panels;
    return frame_.run_tasks(shape, plan_.cycles, [&](const Exprs& task) {
      emit_task(Point().with(plan_.batch_dimensions, task), task[blocks_axis], task[panels_axis]);
    });
  }

  // Within a larger kernel, the outer dimensions hold the batch.
  void emit_whole(const Point& outer) {
    indices_.loop(plan_.panels, [&](const Expr& panel) {
      indices_.loop(plan_.row_blocks, [&](const Expr& block) { emit_task(outer, block, panel); });
    });
  }

 private:
  bool whole_panels() const { return mod(plan_.columns, plan_.panel) == 0; }

  void emit_task(const Point& batch, const Expr& row_block, const Expr& panel) {
    batch_ = batch;
    const Expr first = panel * plan_.panel;
    columns_ = {first, whole_panels() ? plan_.panel : min(plan_.panel, plan_.columns - first)};
    const Expr first_tile = row_block * plan_.block_tiles;
    const Expr tiles = min(plan_.block_tiles, plan_.tiles - first_tile);
    indices_.loop(depth_blocks_, [&](const Expr& block) {
      depth_ = plan_.depth.ranges_at(indices_.point_at(block, plan_.depth.grid()));
      // With no depth at all, one empty block still makes the zeros.
      const Expr steps = product(extents_of(stage_.serial));
      if (steps.bounds().low == 0) depth_[0].count = min(depth_[0].count, steps);
      if (plan_.copies()) copy_panel();
      indices_.loop(tiles, [&](const Expr& tile) {
        Range rows = plan_.rows_of_tile(first_tile + tile);
        rows.begin = indices_.counter_for(rows.begin, plan_.rows);
        const Expr kept = depth_blocks_ == 1 ? 0 : tile * plan_.heights.back() * plan_.panel;
        with_height(rows.count, 0, [&](int64_t height) {
          const Vals sums = multiply(rows, height, tile);
          finishes_in_registers() ? finish_in_registers(rows, sums) : keep(sums, kept, block);
        });
        if (finishes_in_registers()) return;
        frame_.b.when(indices_.holds({block + 1 - depth_blocks_}), [&] { finish(rows, kept); });
      });
    });
  }

  void with_height(const Expr& rows, size_t choice, absl::FunctionRef<void(int64_t)> body) {
    const int64_t height = plan_.heights[choice];
    const Val fits = choice + 1 == plan_.heights.size() ? Val() : indices_.holds({height - rows});
    if (!fits) return body(height);
    frame_.b.branch(fits, [&] { body(height); }, [&] { with_height(rows, choice + 1, body); });
  }

  // Folds over the depth block. `step` gets the position within it, and which of a trip's
  // copies it is.
  using Step = absl::FunctionRef<Vals(const Exprs&, int64_t, const Vals&)>;
  Vals fold_depth(const Exprs& outer, int64_t unroll, const Vals& initial, Step step) {
    if (outer.size() == depth_.size()) return step(outer, 0, initial);
    const Expr& count = depth_[outer.size()].count;
    const bool innermost = outer.size() + 1 == depth_.size();
    const int64_t copies = innermost && mod(count, unroll) == 0 ? unroll : 1;
    return indices_.fold(floor_div(count, copies), initial, [&](const Expr& trip, Vals carried) {
      Exprs position = outer;
      position.emplace_back();
      for (int64_t copy = 0; copy < copies; ++copy) {
        position.back() = trip * copies + copy;
        carried =
            innermost ? step(position, copy, carried) : fold_depth(position, unroll, carried, step);
      }
      return carried;
    });
  }

  Point at_depth(Exprs position) const {
    for (size_t axis = 0; axis < position.size(); ++axis) {
      position[axis] = position[axis] + depth_[axis].begin;
    }
    return batch_.with(stage_.serial, position);
  }

  Point at_row(const Point& point, const Expr& row) const {
    return point.with(plan_.row_dimensions, unflatten(row, extents_of(plan_.row_dimensions)));
  }

  void for_each_vector(absl::FunctionRef<void(const Span&)> body) {
    indices_.vector_loop(columns_.count, plan_.lanes, plan_.columns, body);
  }

  Place scratch(int buffer, const Expr& index) const {
    return {.buffer = buffer, .dtype = plan_.dtype, .index = index, .lanes = plan_.lanes};
  }

  // Lanes beyond the last column hold anything; no result depends on them.
  void copy_panel() {
    if (plan_.source == Source::transposed) return transpose_panel();
    fold_depth({}, 1, {}, [&](const Exprs& position, int64_t, const Vals&) {
      const Expr row = flatten(position, block_shape_) * plan_.panel;
      for_each_vector([&](const Span& span) {
        const Point point =
            at_depth(position).across(plan_.column_dimension, columns_.begin, span, plan_.lanes);
        store(frame_, scratch(copy_, row + span.position),
              emit_body(frame_, stage_.factor, point).back());
      });
      return Vals();
    });
  }

  // Square blocks of the factor are loaded along the depth, and turned in registers. Columns beyond
  // the last repeat it.
  void transpose_panel() {
    const int64_t lanes = plan_.lanes;
    indices_.loop(ceil_div(columns_.count, lanes), [&](const Expr& vector) {
      Exprs columns;
      for (int64_t lane = 0; lane < lanes; ++lane) {
        const Expr column = columns_.begin + vector * lanes + lane;
        columns.push_back(
            mod(plan_.columns, lanes) == 0
                ? column
                : indices_.counter_for(min(column, plan_.columns - 1), plan_.columns));
      }

      indices_.vector_loop(
          depth_[0].count, lanes, extent_of(stage_.serial[0]), [&](const Span& span) {
            const Point point = batch_.across(stage_.serial[0], depth_[0].begin, span, lanes);
            Vals square;
            for (const Expr& column : columns) {
              square.push_back(
                  splat(emit_body(frame_, stage_.factor, point.with(plan_.column_dimension, column))
                            .back(),
                        lanes));
            }
            square = transpose(square);
            for (int64_t row = 0; row < lanes; ++row) {
              const Expr position = indices_.span_at(vector, lanes).position;
              store(frame_, scratch(copy_, (span.first + row) * plan_.panel + position),
                    square[row]);
            }
          });
    });
  }

  Place panel_row(const Exprs& position) const {
    if (plan_.copies()) {
      return scratch(copy_, flatten(position, block_shape_) * plan_.panel);
    }
    const Op& load = stage_.factor[0];
    const Point point = at_depth(position).with(plan_.column_dimension, columns_.begin);
    return {.buffer = load.buffer,
            .dtype = load.dtype,
            .index = substitute(load.index, point.counters),
            .lanes = plan_.lanes};
  }

  // Packed blocks follow one another in memory. The tiles share the work of fetching the next one,
  // so that it arrives evenly while they compute.
  void prefetch_next_block(const Expr& tile, const Exprs& position, int64_t unroll) {
    const Place start = panel_row(Exprs(position.size()));
    const int64_t line = 8 * frame_.target.cache_line_bytes / bit_width(start.dtype);
    const Expr stride =
        min(ceil_div(plan_.panel, min(plan_.block_tiles, plan_.tiles)), line / unroll);
    Shape counts;
    for (const Range& range : depth_) counts.push_back(range.count);
    const Expr steps = product(counts);
    const Expr ahead = steps * plan_.panel + (tile * steps + flatten(position, counts)) * stride;
    frame_.b.prefetch(address_of(frame_, start.buffer, start.dtype, start.index + ahead));
  }

  // The tile's sums over the depth block, row by row. A tile that is taller than the rows left
  // repeats the last of them.
  Vals multiply(const Range& rows, int64_t height, const Expr& tile) {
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
    const int64_t unroll = std::max<int64_t>(chains, 2 * size <= kMultiplyAddsPerTrip ? 2 : 1);
    const Vals zeros(chains * size, splat(constant_of(frame_.b, plan_.dtype, 0.0), plan_.lanes));
    Vals tile_sums =
        fold_depth({}, unroll, zeros, [&](const Exprs& position, int64_t copy, Vals sums) {
          if (copy == 0 && plan_.source == Source::packed)
            prefetch_next_block(tile, position, unroll);
          Vals factors;
          for (int64_t vector = 0; vector < vectors_; ++vector) {
            Place place = panel_row(position);
            place.index = place.index + indices_.span_at(vector, plan_.lanes).position;
            factors.push_back(load(frame_, place));
          }
          for (int64_t row = 0; row < height; ++row) {
            const Point point = at_row(at_depth(position), row_numbers[row]);
            const Val term = splat(emit_body(frame_, stage_.term, point).back(), plan_.lanes);
            for (int64_t vector = 0; vector < vectors_; ++vector) {
              Val& sum = sums[(copy % chains * size) + (row * vectors_) + vector];
              sum = multiply_add(term, factors[vector], sum);
            }
          }
          return sums;
        });
    for (int64_t at = size; at < chains * size; ++at)
      tile_sums[at % size] = tile_sums[at % size] + tile_sums[at];
    tile_sums.resize(size);
    return tile_sums;
  }

  // Adds the tile to what the earlier depth blocks gave.
  void keep(const Vals& sums, const Expr& kept, const Expr& block) {
    const auto write = [&](bool adds) {
      for (int64_t vector = 0; vector < std::ssize(sums); ++vector) {
        const Place place = scratch(sums_, kept + indices_.span_at(vector, plan_.lanes).position);
        store(frame_, place, adds ? sums[vector] + load(frame_, place) : sums[vector]);
      }
    };
    if (block == 0) return write(false);
    frame_.b.branch(indices_.holds({-block}), [&] { write(false); }, [&] { write(true); });
  }

  bool unrolls_epilogue() const {
    return whole_panels() &&
           cycles_of(stage_.epilogue, plan_.column_dimension, plan_.lanes) <= kCheapEpilogueCycles;
  }

  bool finishes_in_registers() const {
    return depth_blocks_ == 1 && unrolls_epilogue() &&
           provably_less_equal(product(extents_of(stage_.serial)), kShallowDepth);
  }

  void finish_in_registers(const Range& rows, const Vals& sums) {
    for (int64_t row = 0; row < std::ssize(sums) / vectors_; ++row) {
      const bool exists = row == 0 || plan_.rows.is_constant();
      frame_.b.when(exists ? Val() : indices_.holds({rows.count - 1 - row}), [&] {
        const Point point = at_row(batch_, rows.begin + row);
        for (int64_t vector = 0; vector < vectors_; ++vector) {
          const Span span = indices_.span_at(vector, plan_.lanes);
          emit_body(frame_, stage_.epilogue,
                    point.across(plan_.column_dimension, columns_.begin, span, plan_.lanes),
                    sums[(row * vectors_) + vector]);
        }
      });
    }
  }

  // A loop over the stored tile compiles faster than code for each register.
  void finish(const Range& rows, const Expr& kept) {
    const bool unrolled = unrolls_epilogue();
    const bool wide = whole_panels() && wants_wide_vectors(stage_.epilogue, plan_.column_dimension);
    const int64_t lanes = wide ? plan_.panel : plan_.lanes;
    indices_.loop(rows.count, [&](const Expr& row) {
      const Point point = at_row(batch_, rows.begin + row);
      const auto finish_vector = [&](const Span& span) {
        Place sums = scratch(sums_, kept + row * plan_.panel + span.position);
        sums.lanes = lanes;
        const Val sum = load(frame_, sums);
        emit_body(frame_, stage_.epilogue,
                  point.across(plan_.column_dimension, columns_.begin, span, lanes), sum);
      };
      if (!unrolled && !wide) return for_each_vector(finish_vector);
      for (int64_t vector = 0; vector < plan_.panel / lanes; ++vector) {
        finish_vector(indices_.span_at(vector, lanes));
      }
    });
  }

  Frame& frame_;
  Indices& indices_;
  const Stage& stage_;
  const ProductPlan plan_;
  const int64_t vectors_;  // in a panel
  const Expr depth_blocks_;
  const Shape block_shape_;
  int sums_ = 0;  // scratch buffers
  int copy_ = 0;

  // Where the code being emitted is.
  Point batch_;
  Range columns_;
  Ranges depth_;
};

}  // namespace

KernelInterface emit_product_kernel(Frame& frame, const Stage& stage) {
  return ProductEmitter(frame, stage).emit_as_tasks();
}

StageCode product_stage(Frame& frame, const Stage& stage) {
  ProductEmitter emitter(frame, stage);
  return {emitter.cycles(), [emitter](const Point& outer) mutable { emitter.emit_whole(outer); }};
}

}  // namespace tensmith::cpu
