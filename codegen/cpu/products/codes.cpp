#include "codegen/cpu/products/codes.h"

#include <numeric>

#include "codegen/cpu/bodies/conversions.h"
#include "codegen/cpu/bodies/shuffles.h"
#include "codegen/cpu/products/dot_products.h"
#include "codegen/cpu/products/words.h"

namespace tensmith::cpu {
namespace {

// The largest term of a group becomes this. Times 256 codes of 255, it still fits an i32.
constexpr double kLargestDigit = 32767;
constexpr double kDigitBase = 32768;
// Keeps the reciprocal of a group's scale finite.
constexpr int64_t kLeastMagnitudeBits = 16 << 23;
// Terms are encoded this many at a time, which is a whole number of words.
constexpr int64_t kEncodedLanes = 16;
// Independent sums for each digit and vector, for processors that add within the product.
constexpr int64_t kCodeChains = 2;
// Of the depth, in one trip of the innermost loop.
constexpr int64_t kUnrolledSteps = 32;
// Covers the latency of memory, at the rate that a core takes codes.
constexpr int64_t kCodePrefetchBytes = 2 << 10;

Val integer_as_float(Val x) { return convert(x, DType::i32, DType::f32); }

}  // namespace

CodeMultiplier::CodeMultiplier(Frame& frame, const Stage& stage, const ProductPlan& plan)
    : frame_(frame),
      stage_(stage),
      plan_(plan),
      form_(plan.codes.value_or(CodeForm())),
      vectors_(plan.vectors()),
      word_steps_(32 / form_.bits),
      digits_(frame.target.allows_short_terms ? 1 : 2),
      groups_(floor_div(extent_of(stage.serial[0]), form_.group)),
      facts_(frame.add_scratch(DType::f32, groups_ * 2 * kFewRows)),
      terms_(frame.add_scratch(DType::i16, groups_ * form_.group * digits_ * kFewRows)) {}

// The panels are padded, so every lane may be loaded. The rest of the body is dead code.
Val CodeMultiplier::part_at(int op, const Expr& step, const Expr& first_column, int64_t vector) {
  const Point point = Point()
                          .with(stage_.serial[0], step)
                          .across(plan_.column_dimension, first_column,
                                  frame_.indices.span_at(vector, plan_.lanes), plan_.lanes);
  const Body part(stage_.factor.begin(), stage_.factor.begin() + op + 1);
  return splat(emit_body(frame_, part, point).back(), plan_.lanes);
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
                (integer_as_float(code) - zero) * scale);
        }
      });
    }
  });
}

Place CodeMultiplier::fact_of(const Expr& row, const Expr& group, Fact fact) const {
  return {.buffer = facts_, .index = (row * groups_ + group) * 2 + static_cast<int64_t>(fact)};
}

Expr CodeMultiplier::digit_index(const Expr& row, int64_t digit, const Expr& step) const {
  return (row * digits_ + digit) * groups_ * form_.group + step;
}

Val CodeMultiplier::terms_at(const Expr& row, const Expr& first_step, const Expr& vector) {
  const Span span = frame_.indices.span_at(vector, kEncodedLanes);
  const Point point =
      plan_.at_row({}, row).across(stage_.serial[0], first_step, span, kEncodedLanes);
  return splat(emit_body(frame_, stage_.term, point).back(), kEncodedLanes);
}

Val CodeMultiplier::fold_group(Prim combiner, DType dtype,
                               absl::FunctionRef<Val(const Expr&)> term) {
  const Val zero =
      splat(constant_of(frame_.b, dtype, identity_of(Prim::add, dtype)), kEncodedLanes);
  const Vals folded = frame_.indices.fold(
      form_.group / kEncodedLanes, {zero}, [&](const Expr& vector, const Vals& before) {
        const Val next = term(vector);
        return Vals{combiner == Prim::add ? before[0] + next
                                          : select(before[0] < next, next, before[0])};
      });
  return fold_lanes(combiner, dtype, folded[0]);
}

// A shifted word holds a code in each half, and so the two terms that meet those are neighbours.
// Gives what the digits stand for.
Val CodeMultiplier::store_digits(const Expr& row, const Expr& first_step, const Expr& vector,
                                 Val scaled) {
  const auto in_pairs = [&](int64_t lane) {
    return lane / word_steps_ * word_steps_ + lane % 2 * (word_steps_ / 2) + lane % word_steps_ / 2;
  };
  const Expr step = first_step + frame_.indices.span_at(vector, kEncodedLanes).position;
  const Val magic = scaled.constant(0x1.8p23);  // a sum with it ends in the rounded integer's bits
  const auto store_digit = [&](int64_t digit, Val value) {
    const Val rounded = value + magic;
    const Val bits =
        convert(bit_cast(rounded, frame_.b.ops().getI32Type()), DType::i32, DType::i16);
    const Place place{.buffer = terms_,
                      .dtype = DType::i16,
                      .index = digit_index(row, digit, step),
                      .lanes = kEncodedLanes};
    store(frame_, place, shuffle(bits, bits, in_pairs));
    return rounded - magic;
  };
  const Val first = store_digit(0, scaled);
  if (digits_ == 1) return first;
  const Val second = store_digit(1, (scaled - first) * scaled.constant(kDigitBase));
  return multiply_add(second, scaled.constant(1 / kDigitBase), first);
}

// An infinity or a NaN makes NaN of the group's sum, and so of the whole row's results.
void CodeMultiplier::encode_terms() {
  Indices& indices = frame_.indices;
  const auto encode_group = [&](const Expr& row, const Expr& group) {
    const Expr start = group * form_.group;
    const Val largest = fold_group(Prim::maximum, DType::i32, [&](const Expr& vector) {
      const Val bits = bit_cast(terms_at(row, start, vector), frame_.b.ops().getI32Type());
      return bits & bits.bits(INT32_MAX);
    });
    const Val least = largest.bits(kLeastMagnitudeBits);
    const Val size = bit_cast(select(largest < least, least, largest), frame_.b.ops().getF32Type());
    const Val factor = size.constant(kLargestDigit) / size;
    const Val sum = fold_group(Prim::add, DType::f32, [&](const Expr& vector) {
      return store_digits(row, start, vector, terms_at(row, start, vector) * factor);
    });
    store(frame_, fact_of(row, group, Fact::scale), size * size.constant(1 / kLargestDigit));
    store(frame_, fact_of(row, group, Fact::sum), -sum);
  };
  frame_.once_per_thread([&] {
    indices.loop(min(plan_.rows, kFewRows), [&](const Expr& row) {
      indices.loop(groups_, [&](const Expr& group) { encode_group(row, group); });
    });
  });
}

// The sums go by vector, digit and chain.
Vals CodeMultiplier::add_word(const Expr& row, const Expr& step, const Expr& first_column,
                              Vals sums) {
  prefetch_words(step, first_column);
  const int64_t mask = ((int64_t{1} << form_.bits) - 1) * 0x10001;
  const int64_t chains = std::ssize(sums) / (vectors_ * digits_);
  for (int64_t pair = 0; pair < word_steps_ / 2; ++pair) {
    for (int64_t vector = 0; vector < vectors_; ++vector) {
      const Val halves = with_lane_bits(part_at(form_.word, step, first_column, vector), 16);
      const Val shifted = with_lane_bits(halves >> (pair * form_.bits), 32);
      const Val codes = shifted & shifted.bits(mask);
      for (int64_t digit = 0; digit < digits_; ++digit) {
        const Place place{.buffer = terms_,
                          .dtype = DType::i16,
                          .index = digit_index(row, digit, step + 2 * pair)};
        const Val terms = splat(load_word(frame_, Dot::i16_pairs, place), plan_.lanes);
        Val& sum = sums[((vector * digits_ + digit) * chains) + (pair % chains)];
        sum = add_dot(frame_.target, Dot::i16_pairs, terms, codes, sum);
      }
    }
  }
  return sums;
}

Vals CodeMultiplier::multiply_row(const Expr& row, const Expr& first_column) {
  Indices& indices = frame_.indices;
  const int64_t chains = adds_pairs_at_once(frame_.target) ? kCodeChains : 1;
  const Vals no_sums(vectors_ * digits_ * chains,
                     splat(frame_.b.integer(0, frame_.b.ops().getI32Type()), plan_.lanes));
  const Val zero = splat(constant_of(frame_.b, DType::f32, 0.0), plan_.lanes);
  return indices.fold(groups_, Vals(vectors_, zero), [&](const Expr& group, Vals totals) {
    const Expr start = group * form_.group;
    const int64_t trip_steps = std::min(kUnrolledSteps, form_.group);
    const Vals sums =
        indices.fold(form_.group / trip_steps, no_sums, [&](const Expr& trip, Vals carried) {
          for (int64_t step = 0; step < trip_steps; step += word_steps_) {
            carried = add_word(row, start + trip * trip_steps + step, first_column, carried);
          }
          return carried;
        });
    for (int64_t vector = 0; vector < vectors_; ++vector) {
      const auto digit_sum = [&](int64_t digit) {
        const auto first = sums.begin() + (vector * digits_ + digit) * chains;
        return integer_as_float(std::accumulate(first + 1, first + chains, *first));
      };
      Val sum = multiply_add(part_at(form_.zero, start, first_column, vector),
                             load(frame_, fact_of(row, group, Fact::sum)), digit_sum(0));
      if (digits_ > 1) sum = multiply_add(digit_sum(1), zero.constant(1 / kDigitBase), sum);
      totals[vector] = multiply_add(sum * part_at(form_.scale, start, first_column, vector),
                                    load(frame_, fact_of(row, group, Fact::scale)), totals[vector]);
    }
    return totals;
  });
}

}  // namespace tensmith::cpu
