#include "codegen/cpu/products/sums.h"

#include "codegen/cpu/bodies/costs.h"
#include "ir/counters.h"

namespace tensmith::cpu {
namespace {

// Below this depth, a tile's way through scratch memory costs over a percent of its time.
constexpr int64_t kShallowDepth = 256;
// An epilogue this cheap is unrolled across the panel.
constexpr double kCheapEpilogueCycles = 8;

Place moved_by(Place place, const Expr& elements) {
  place.index = place.index + elements;
  return place;
}

}  // namespace

TileSums::TileSums(Frame& frame, const Stage& stage, const ProductPlan& plan)
    : frame_(frame), stage_(stage), plan_(plan) {
  const int64_t slots = plan.depth_blocks() == 1 ? 1 : plan.block_panels * plan.block_tiles;
  buffer_ = frame.add_scratch(plan.dtype, slots * plan.heights.back() * plan.panel);
}

Place TileSums::slot_of(const Expr& panel, const Expr& tile) const {
  const Expr slot = plan_.depth_blocks() == 1 ? 0 : panel * plan_.block_tiles + tile;
  return {.buffer = buffer_,
          .dtype = plan_.dtype,
          .index = slot * plan_.heights.back() * plan_.panel,
          .lanes = plan_.lanes};
}

void TileSums::keep(const ProductBlock& block, const Vals& sums, const Place& slot) {
  const auto write = [&](bool adds) {
    for (int64_t vector = 0; vector < std::ssize(sums); ++vector) {
      const Place place = moved_by(slot, frame_.indices.span_at(vector, plan_.lanes).position);
      store(frame_, place, adds ? sums[vector] + load(frame_, place) : sums[vector]);
    }
  };
  if (block.number == 0) return write(false);
  frame_.b.branch(
      frame_.indices.holds({-block.number}), [&] { write(false); }, [&] { write(true); });
}

// A loop over the stored tile compiles faster than code for each register.
void TileSums::finish(const ProductBlock& block, const Range& rows, const Place& slot) {
  Indices& indices = frame_.indices;
  const bool unrolled = unrolls_epilogue();
  // Requantizing is a long chain too, and narrows a whole panel in few shuffles.
  const bool wide =
      plan_.has_whole_panels() &&
      (is_integer(plan_.dtype) ? is_contiguous(stage_.epilogue, plan_.column_dimension)
                               : wants_wide_vectors(stage_.epilogue, plan_.column_dimension));
  const int64_t lanes = wide ? plan_.panel : plan_.lanes;
  indices.loop(rows.count, [&](const Expr& row) {
    const Point point = plan_.at_row(block.batch, rows.begin + row);
    const auto finish_vector = [&](const Span& span) {
      Place sums = moved_by(slot, row * plan_.panel + span.position);
      sums.lanes = lanes;
      const Val sum = load(frame_, sums);
      emit_body(frame_, stage_.epilogue,
                point.across(plan_.column_dimension, block.columns.begin, span, lanes), sum);
    };
    if (!unrolled && !wide) {
      return indices.vector_loop(block.columns.count, lanes, plan_.columns, finish_vector);
    }
    for (int64_t vector = 0; vector < plan_.panel / lanes; ++vector) {
      finish_vector(indices.span_at(vector, lanes));
    }
  });
}

bool TileSums::unrolls_epilogue() const {
  return plan_.has_whole_panels() &&
         cycles_of(stage_.epilogue, plan_.column_dimension, plan_.lanes) <= kCheapEpilogueCycles;
}

bool TileSums::finishes_in_registers() const {
  return plan_.depth_blocks() == 1 && !is_screened(plan_.dot) && unrolls_epilogue() &&
         provably_less_equal(count_of(stage_.serial), kShallowDepth);
}

void TileSums::finish_in_registers(const ProductBlock& block, const Range& rows, const Vals& sums) {
  const int64_t vectors = plan_.vectors();
  for (int64_t row = 0; row < std::ssize(sums) / vectors; ++row) {
    const bool exists = row == 0 || plan_.rows.is_constant();
    frame_.b.when(exists ? Val() : frame_.indices.holds({rows.count - 1 - row}), [&] {
      const Point point = plan_.at_row(block.batch, rows.begin + row);
      for (int64_t vector = 0; vector < vectors; ++vector) {
        const Span span = frame_.indices.span_at(vector, plan_.lanes);
        emit_body(frame_, stage_.epilogue,
                  point.across(plan_.column_dimension, block.columns.begin, span, plan_.lanes),
                  sums[(row * vectors) + vector]);
      }
    });
  }
}

}  // namespace tensmith::cpu
