#include "codegen/cpu/product_codes.h"

#include "codegen/cpu/conversions.h"
#include "codegen/cpu/memory.h"
#include "codegen/cpu/shuffles.h"

namespace tensmith::cpu {
namespace {

// A code is masked where it lies in the word, which spares a shift but multiplies it by a power of
// two. So each of this many places has a sum of its own.
constexpr int64_t kCodePlaces = 4;
// Of the depth, in one trip of the innermost loop.
constexpr int64_t kUnrolledSteps = 16;
// Covers the latency of memory, at the rate that a core takes codes.
constexpr int64_t kCodePrefetchBytes = 2 << 10;

Val code_as_float(Val code) { return convert(code, DType::i32, DType::f32); }

}  // namespace

CodeMultiplier::CodeMultiplier(Frame& frame, const Stage& stage, const ProductPlan& plan)
    : frame_(frame),
      stage_(stage),
      plan_(plan),
      form_(plan.codes.value_or(CodeForm())),
      vectors_(plan.panel / plan.lanes),
      word_steps_(32 / form_.bits),
      groups_(floor_div(extent_of(stage.serial[0]), form_.group)),
      term_sums_(frame.add_scratch(DType::f32, groups_ * kFewRows)) {}

// The panels are padded, so every lane may be loaded. The rest of the body is dead code.
Val CodeMultiplier::part_at(int op, const Expr& step, const Expr& first_column, int64_t vector) {
  const Point point = Point()
                          .with(stage_.serial[0], step)
                          .across(plan_.column_dimension, first_column,
                                  frame_.indices.span_at(vector, plan_.lanes), plan_.lanes);
  const Body part(stage_.factor.begin(), stage_.factor.begin() + op + 1);
  return splat(emit_body(frame_, part, point).back(), plan_.lanes);
}

Val CodeMultiplier::term_at(const Expr& row, const Expr& step, const Span* span) {
  const Point point =
      Point().with(plan_.row_dimensions, unflatten(row, extents_of(plan_.row_dimensions)));
  const Expr& depth = stage_.serial[0];
  const Point at = span ? point.across(depth, step, *span, plan_.lanes) : point.with(depth, step);
  return splat(emit_body(frame_, stage_.term, at).back(), plan_.lanes);
}

Place CodeMultiplier::term_sum(const Expr& row, const Expr& group) const {
  return {.buffer = term_sums_, .index = row * groups_ + group};
}

void CodeMultiplier::prefetch_words(const Expr& step, const Expr& first_column) {
  const Op& load = stage_.factor[form_.word];
  const Expr index =
      substitute(load.index, {{stage_.serial[0], step}, {plan_.column_dimension, first_column}});
  for (int64_t byte = 0; byte < plan_.panel * 4; byte += frame_.target.cache_line_bytes) {
    const Expr ahead = index + (kCodePrefetchBytes + byte) / 4;
    frame_.b.prefetch(address_of(frame_, load.buffer, load.dtype, ahead));
  }
}

void CodeMultiplier::unpack(const ProductBlock& block, int buffer) {
  Indices& indices = frame_.indices;
  const Range& depth = block.depth[0];
  const Expr& first_column = block.columns.begin;
  indices.loop(floor_div(depth.count, form_.group), [&](const Expr& group) {
    const Expr start = depth.begin + group * form_.group;
    for (int64_t vector = 0; vector < vectors_; ++vector) {
      const Val zero = part_at(form_.zero, start, first_column, vector);
      const Val scale = part_at(form_.scale, start, first_column, vector);
      indices.loop(form_.group / word_steps_, [&](const Expr& number) {
        const Expr step = start + number * word_steps_;
        if (vector == 0) prefetch_words(step, first_column);
        const Val word = part_at(form_.word, step, first_column, vector);
        for (int64_t at = 0; at < word_steps_; ++at) {
          const Val code = (word >> (at * form_.bits)) & word.bits((1 << form_.bits) - 1);
          const Expr place = (step - depth.begin + at) * plan_.panel +
                             indices.span_at(vector, plan_.lanes).position;
          store(frame_, {.buffer = buffer, .index = place, .lanes = plan_.lanes},
                (code_as_float(code) - zero) * scale);
        }
      });
    }
  });
}

void CodeMultiplier::sum_terms() {
  Indices& indices = frame_.indices;
  indices.loop(min(plan_.rows, kFewRows), [&](const Expr& row) {
    indices.loop(groups_, [&](const Expr& group) {
      const Val zero = splat(constant_of(frame_.b, DType::f32, 0.0), plan_.lanes);
      const Vals sum = indices.fold(
          form_.group / plan_.lanes, {zero}, [&](const Expr& vector, const Vals& before) {
            const Span span = indices.span_at(vector, plan_.lanes);
            return Vals{before[0] + term_at(row, group * form_.group, &span)};
          });
      store(frame_, term_sum(row, group), fold_lanes(Prim::add, DType::f32, sum[0]));
    });
  });
}

Vals CodeMultiplier::add_word(const Expr& row, const Expr& step, const Expr& first_column,
                              Vals sums) {
  prefetch_words(step, first_column);
  Vals words;
  for (int64_t vector = 0; vector < vectors_; ++vector) {
    words.push_back(part_at(form_.word, step, first_column, vector));
  }
  const int64_t mask = (int64_t{1} << form_.bits) - 1;
  for (int64_t at = 0; at < word_steps_; ++at) {
    const int64_t place = at % kCodePlaces;
    const int64_t start = place * form_.bits;
    const Val term = term_at(row, step + at);
    for (int64_t vector = 0; vector < vectors_; ++vector) {
      Val& word = words[vector];
      if (at > 0 && place == 0) word = word >> (kCodePlaces * form_.bits);
      // The highest byte would count as negative where it lies.
      const Val code = start + form_.bits == 32 ? word >> start : word & word.bits(mask << start);
      Val& sum = sums[(vector * kCodePlaces) + place];
      sum = multiply_add(term, code_as_float(code), sum);
    }
  }
  return sums;
}

Vals CodeMultiplier::multiply_row(const Expr& row, const Expr& first_column) {
  Indices& indices = frame_.indices;
  const Val zero = splat(constant_of(frame_.b, DType::f32, 0.0), plan_.lanes);
  return indices.fold(groups_, Vals(vectors_, zero), [&](const Expr& group, Vals totals) {
    const Expr start = group * form_.group;
    const Vals sums = indices.fold(
        form_.group / kUnrolledSteps, Vals(vectors_ * kCodePlaces, zero),
        [&](const Expr& trip, Vals carried) {
          for (int64_t step = 0; step < kUnrolledSteps; step += word_steps_) {
            carried = add_word(row, start + trip * kUnrolledSteps + step, first_column, carried);
          }
          return carried;
        });
    const Val terms = -load(frame_, term_sum(row, group));
    for (int64_t vector = 0; vector < vectors_; ++vector) {
      Val sum = sums[vector * kCodePlaces];
      for (int64_t place = 1; place < kCodePlaces; ++place) {
        const int64_t shift = (place + 1) * form_.bits == 32 ? 0 : place * form_.bits;
        const Val weight = zero.constant(1.0 / static_cast<double>(int64_t{1} << shift));
        sum = multiply_add(sums[(vector * kCodePlaces) + place], weight, sum);
      }
      sum = multiply_add(part_at(form_.zero, start, first_column, vector), terms, sum);
      totals[vector] =
          multiply_add(sum, part_at(form_.scale, start, first_column, vector), totals[vector]);
    }
    return totals;
  });
}

}  // namespace tensmith::cpu
