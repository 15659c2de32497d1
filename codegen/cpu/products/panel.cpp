#include "codegen/cpu/products/panel.h"

#include "codegen/cpu/bodies/interleaved.h"
#include "codegen/cpu/bodies/shuffles.h"
#include "codegen/cpu/products/depth.h"
#include "codegen/cpu/products/words.h"
#include "ir/counters.h"

namespace tensmith::cpu {

Panel::Panel(Frame& frame, const Stage& stage, const ProductPlan& plan)
    : frame_(frame), stage_(stage), plan_(plan) {
  if (!plan.copies()) return;
  copy_ = frame.add_scratch(copy_type(), product(to_exprs(plan.depth.sizes())) * plan.panel);
}

Place Panel::copied(const Exprs& position, const Span& span) const {
  return {.buffer = copy_,
          .dtype = copy_type(),
          .index = flatten(position, to_exprs(plan_.depth.sizes())) * plan_.panel + span.position,
          .lanes = plan_.lanes};
}

Place Panel::stored_row(const ProductBlock& block, const Exprs& position) const {
  const Op& load = stage_.factor[0];
  const Point point =
      block.at_depth(stage_, position).with(plan_.column_dimension, block.columns.begin);
  return {.buffer = load.buffer,
          .dtype = load.dtype,
          .index = substitute(load.index, point.counters),
          .lanes = plan_.lanes};
}

Place Panel::stored(const ProductBlock& block) const {
  return stored_row(block, Exprs(block.depth.size()));
}

Val Panel::stored_vector(const ProductBlock& block, const Exprs& position, int64_t vector) {
  Place place = stored_row(block, position);
  if (plan_.dot) {
    place.index = place.index + vector * plan_.lanes * plan_.word_steps();
    return load_words(frame_, *plan_.dot, place, plan_.lanes);
  }
  place.index = place.index + frame_.indices.span_at(vector, plan_.lanes).position;
  return load(frame_, place);
}

Val Panel::vector_at(const ProductBlock& block, const Exprs& position, int64_t vector) {
  if (!plan_.copies()) return stored_vector(block, position, vector);
  return load(frame_, copied(position, frame_.indices.span_at(vector, plan_.lanes)));
}

void Panel::prefetch_next(const ProductBlock& block, const Expr& tile, const Exprs& position,
                          int64_t unroll) {
  const Place start = stored(block);
  const int64_t line = 8 * frame_.target.cache_line_bytes / bit_width(start.dtype);
  const int64_t row = plan_.panel * plan_.word_steps();
  const Expr stride = min(ceil_div(row, min(plan_.block_tiles, plan_.tiles)), line / unroll);
  const Shape counts = counts_of(block.depth);
  const Expr steps = product(counts);
  const Expr ahead = steps * row + (tile * steps + flatten(position, counts)) * stride;
  frame_.b.prefetch(address_of(frame_, start.buffer, start.dtype, start.index + ahead));
}

void Panel::copy(const ProductBlock& block) {
  switch (plan_.source) {
    case ProductPlan::Source::widened:
      return widen(block);
    case ProductPlan::Source::transposed:
      return transpose_squares(block);
    case ProductPlan::Source::interleaved:
      return separate_taps(block);
    default:
      return compute(block);
  }
}

void Panel::for_each_vector(const ProductBlock& block, absl::FunctionRef<void(const Span&)> body) {
  frame_.indices.vector_loop(block.columns.count, plan_.lanes, plan_.columns, body);
}

void Panel::compute(const ProductBlock& block) {
  frame_.indices.loop_nest(counts_of(block.depth), [&](const Exprs& position) {
    for_each_vector(block, [&](const Span& span) {
      const Point point =
          block.at_depth(stage_, position)
              .across(plan_.column_dimension, block.columns.begin, span, plan_.lanes);
      store(frame_, copied(position, span), emit_body(frame_, stage_.factor, point).back());
    });
  });
}

void Panel::widen(const ProductBlock& block) {
  const auto widen_row = [&](const Exprs& position, int64_t /*copy*/, const Vals& none) {
    for (int64_t vector = 0; vector < plan_.vectors(); ++vector) {
      const Place place = copied(position, frame_.indices.span_at(vector, plan_.lanes));
      store(frame_, place, stored_vector(block, position, vector));
    }
    return none;
  };
  fold_depth(frame_, stage_, plan_, block, {.unroll = 2, .step = widen_row}, {});
}

// Square blocks of the factor are loaded along the depth, and turned in registers. Columns beyond
// the last repeat it.
void Panel::transpose_squares(const ProductBlock& block) {
  Indices& indices = frame_.indices;
  const int64_t lanes = plan_.lanes;
  const Shape counts = counts_of(block.depth);
  indices.loop(ceil_div(block.columns.count, lanes), [&](const Expr& vector) {
    Exprs columns;
    for (int64_t lane = 0; lane < lanes; ++lane) {
      const Expr column = block.columns.begin + vector * lanes + lane;
      columns.push_back(mod(plan_.columns, lanes) == 0
                            ? column
                            : indices.counter_for(min(column, plan_.columns - 1), plan_.columns));
    }
    const auto turn_square = [&](const Exprs& outer, const Span& span) {
      const Point point = block.at_depth(stage_, joined(outer, {0}))
                              .across(stage_.serial.back(), block.depth.back().begin, span, lanes);
      Vals square;
      for (const Expr& column : columns) {
        const Point at = point.with(plan_.column_dimension, column);
        square.push_back(splat(emit_body(frame_, stage_.factor, at).back(), lanes));
      }
      square = transpose(square);
      for (int64_t row = 0; row < lanes; ++row) {
        store(frame_, copied(joined(outer, {span.first + row}), indices.span_at(vector, lanes)),
              square[row]);
      }
    };
    indices.loop_nest(std::span(counts).first(counts.size() - 1), [&](const Exprs& outer) {
      indices.vector_loop(counts.back(), lanes, extent_of(stage_.serial.back()),
                          [&](const Span& span) { turn_square(outer, span); });
    });
  });
}

// All taps of a channel are loaded together.
void Panel::separate_taps(const ProductBlock& block) {
  const auto taps = std::span(stage_.serial).first(stage_.serial.size() - 1);
  Body loads(count_of(taps).constant(), stage_.factor[0]);
  for (int64_t tap = 0; tap < std::ssize(loads); ++tap) {
    loads[tap].index = substitute(loads[tap].index, point_at(taps, tap));
  }
  const Range& channels = block.depth.back();
  frame_.indices.loop(channels.count, [&](const Expr& channel) {
    for_each_vector(block, [&](const Span& span) {
      const Point point =
          block.batch.with(stage_.serial.back(), channels.begin + channel)
              .across(plan_.column_dimension, block.columns.begin, span, plan_.lanes);
      const Vals values = emit_interleaved_body(frame_, loads, plan_.column_dimension, point);
      for (int64_t tap = 0; tap < std::ssize(loads); ++tap) {
        store(frame_, copied(joined(unflatten(tap, extents_of(taps)), {channel}), span),
              values[tap]);
      }
    });
  });
}

}  // namespace tensmith::cpu
