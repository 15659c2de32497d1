#include "codegen/cpu/product_panel.h"

#include "codegen/cpu/interleaved.h"
#include "codegen/cpu/memory.h"
#include "codegen/cpu/shuffles.h"

namespace tensmith::cpu {
namespace {

class PanelCopier {
 public:
  PanelCopier(Frame& frame, const Stage& stage, const ProductPlan& plan, const ProductBlock& block,
              int buffer)
      : frame_(frame),
        indices_(frame.indices),
        stage_(stage),
        plan_(plan),
        block_(block),
        buffer_(buffer) {}

  void copy() {
    for_each_position({}, block_.depth.size(), [&](const Exprs& position) {
      for_each_vector([&](const Span& span) {
        const Point point = across_columns(block_.at_depth(stage_, position), span);
        put(position, span, emit_body(frame_, stage_.factor, point).back());
      });
    });
  }

  // Square blocks of the factor are loaded along the depth, and turned in registers. Columns beyond
  // the last repeat it.
  void transpose_squares() {
    const int64_t lanes = plan_.lanes;
    indices_.loop(ceil_div(block_.columns.count, lanes), [&](const Expr& vector) {
      Exprs columns;
      for (int64_t lane = 0; lane < lanes; ++lane) {
        const Expr column = block_.columns.begin + vector * lanes + lane;
        columns.push_back(
            mod(plan_.columns, lanes) == 0
                ? column
                : indices_.counter_for(min(column, plan_.columns - 1), plan_.columns));
      }
      for_each_position({}, block_.depth.size() - 1, [&](const Exprs& outer) {
        indices_.vector_loop(
            block_.depth.back().count, lanes, extent_of(stage_.serial.back()),
            [&](const Span& span) { transpose_square(outer, span, columns, vector); });
      });
    });
  }

  // All taps of a channel are loaded together.
  void separate_taps() {
    const Shape taps = extents_of(std::span(stage_.serial).first(stage_.serial.size() - 1));
    Body loads(product(taps).constant(), stage_.factor[0]);
    for (int64_t tap = 0; tap < std::ssize(loads); ++tap) {
      const Point point =
          Point().with(std::span(stage_.serial).first(taps.size()), unflatten(tap, taps));
      loads[tap].index = substitute(loads[tap].index, point.counters);
    }
    const Range& channels = block_.depth.back();
    indices_.loop(channels.count, [&](const Expr& channel) {
      for_each_vector([&](const Span& span) {
        const Point point =
            across_columns(block_.batch.with(stage_.serial.back(), channels.begin + channel), span);
        const Vals values = emit_interleaved_body(frame_, loads, plan_.column_dimension, point);
        for (int64_t tap = 0; tap < std::ssize(loads); ++tap) {
          Exprs position = unflatten(tap, taps);
          position.push_back(channel);
          put(position, span, values[tap]);
        }
      });
    });
  }

 private:
  // Over the first `rank` dimensions of the depth block.
  void for_each_position(const Exprs& outer, size_t rank,
                         absl::FunctionRef<void(const Exprs&)> body) {
    if (outer.size() == rank) return body(outer);
    indices_.loop(block_.depth[outer.size()].count, [&](const Expr& at) {
      Exprs position = outer;
      position.push_back(at);
      for_each_position(position, rank, body);
    });
  }

  void for_each_vector(absl::FunctionRef<void(const Span&)> body) {
    indices_.vector_loop(block_.columns.count, plan_.lanes, plan_.columns, body);
  }

  Point across_columns(const Point& point, const Span& span) const {
    return point.across(plan_.column_dimension, block_.columns.begin, span, plan_.lanes);
  }

  void put(const Exprs& position, const Span& span, Val value) {
    const Expr row = flatten(position, to_exprs(plan_.depth.sizes()));
    store(frame_,
          {.buffer = buffer_,
           .dtype = plan_.dtype,
           .index = row * plan_.panel + span.position,
           .lanes = plan_.lanes},
          value);
  }

  void transpose_square(Exprs position, const Span& span, const Exprs& columns,
                        const Expr& vector) {
    position.emplace_back();
    const Point point =
        block_.at_depth(stage_, position)
            .across(stage_.serial.back(), block_.depth.back().begin, span, plan_.lanes);
    Vals square;
    for (const Expr& column : columns) {
      const Vals values =
          emit_body(frame_, stage_.factor, point.with(plan_.column_dimension, column));
      square.push_back(splat(values.back(), plan_.lanes));
    }
    square = transpose(square);
    for (int64_t row = 0; row < plan_.lanes; ++row) {
      position.back() = span.first + row;
      put(position, indices_.span_at(vector, plan_.lanes), square[row]);
    }
  }

  Frame& frame_;
  Indices& indices_;
  const Stage& stage_;
  const ProductPlan& plan_;
  const ProductBlock& block_;
  int buffer_;
};

}  // namespace

void copy_panel(Frame& frame, const Stage& stage, const ProductPlan& plan,
                const ProductBlock& block, int buffer) {
  PanelCopier copier(frame, stage, plan, block, buffer);
  if (plan.source == ProductPlan::Source::transposed) return copier.transpose_squares();
  if (plan.source == ProductPlan::Source::interleaved) return copier.separate_taps();
  copier.copy();
}

}  // namespace tensmith::cpu
