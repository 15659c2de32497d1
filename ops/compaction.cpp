#include "ops/compaction.h"

#include <algorithm>

#include "ir/builder.h"
#include "ir/error.h"
#include "ops/arithmetic.h"
#include "ops/creation.h"
#include "ops/indexing.h"
#include "ops/logic.h"
#include "ops/movement.h"
#include "ops/promotion.h"
#include "ops/reductions.h"
#include "ops/registration.h"
#include "ops/shapes.h"
#include "ops/views.h"

namespace tensmith::ops {
namespace {

// For each of `count` places, how many runs have ended before it. No end is beyond `count`.
Value run_numbers(Value ends, const Expr& count) {
  const Value marks = prims::scatter(zeros(ends.graph(), {count + 1}, ends.dtype()),
                                     full_like(ends, 1), {ends}, prims::Combine::add);
  return cumsum(prims::slice_axis(marks, 0, 0, count), 0);
}

constexpr int kFlagLevels = 5;
constexpr int64_t kFlagsPerWord = 1 << kFlagLevels;

// A u32 for each row.
Value packed_flags(Value rows) {
  const Value places = to(prims::positions(rows.graph(), rows.shape(), 1), DType::u32);
  return sum(prims::apply(Prim::shift_left, {to(rows, DType::u32), places}), {1}, false,
             DType::u32);
}

// Entry k holds, in each field of 2^k bits, how many of the word's bits are set there.
Values field_counts(Value words) {
  Values counts = {words};
  for (int width = 1; width < kFlagsPerWord; width *= 2) {
    const int64_t even_fields = int64_t{0xffffffff} / ((int64_t{1} << width) + 1);
    counts.push_back((counts.back() & even_fields) + ((counts.back() >> width) & even_fields));
  }
  return counts;
}

// The place of the set bit that has `rank` others below it.
Value place_of_set_bit(Value words, Value rank) {
  const Values counts = field_counts(words);
  Value place = full_like(words, 0);
  for (int level = kFlagLevels - 1; level >= 0; --level) {
    const int width = 1 << level;
    const Value below = (counts[level] >> place) & ((1 << width) - 1);
    const Value is_above = rank >= below;
    place = where(is_above, place + width, place);
    rank = where(is_above, rank - below, rank);
  }
  return place;
}

// `first_true_positions`, with one vectorized step for each flag, which packs it into a word.
Value true_positions_by_words(Value flags, const Expr& count) {
  Graph& graph = flags.graph();
  const Expr whole = floor_div(flags.size(0), kFlagsPerWord);
  const Value head = prims::slice_axis(flags, 0, 0, whole * kFlagsPerWord);
  const Value tail = prims::slice_axis(flags, 0, head.size(0), mod(flags.size(0), kFlagsPerWord));
  const Value words = prims::cat({packed_flags(prims::reshape(head, {whole, kFlagsPerWord})),
                                  packed_flags(unsqueeze(tail, 0))},
                                 0);
  const Value counts = to(field_counts(words).back(), DType::i64);
  const Value ends = cumsum(counts, 0);

  const Value word = minimum(run_numbers(minimum(ends, count), count), whole);
  const Value rank = prims::iota(graph, count) - take_axis(ends - counts, 0, word);
  const Value place = place_of_set_bit(take_axis(words, 0, word), to(rank, DType::u32));
  return word * kFlagsPerWord + to(place, DType::i64);
}

// The positions of a vector's first `count` true elements; arbitrary once those run out.
Value first_true_positions(Value flags, const Expr& count) {
  // Up to this length, the words would save microseconds and cost compile time.
  constexpr int64_t kManyFlags = 4096;
  if (!provably_less_equal(flags.size(0), kManyFlags)) return true_positions_by_words(flags, count);
  return run_numbers(minimum(cumsum(flags, 0), count), count);
}

Value nonzero_static(Value x, const Expr& size, int64_t fill) {
  require_sizes(x.graph(), {size});
  const Value flags = flatten(to(x, DType::boolean));
  const Value flat = first_true_positions(flags, size);
  const Value rows = narrow(stack(coordinates_in(x.shape(), flat), 1), 1, 0, x.rank());
  return where(unsqueeze(prims::iota(x.graph(), size) < sum(flags), 1), rows, fill);
}
ATEN_OP(nonzero_static, "nonzero_static(Tensor self, *, SymInt size, int fill_value=-1)");

Value masked_scatter(Value x, Value mask, Value source) {
  if (mask.dtype() != DType::boolean)
    fail("expected a boolean mask, but got ", to_string(mask.type()));
  require_same_dtype(x, source, "scatter between");
  const Values both = broadcast_tensors({x, mask});
  source = flatten(source);
  require_all(sum(both[1]) <= source.size(0),
              [] { return "the source has fewer elements than the mask selects"; });
  const Value ranks = prims::reshape(cumsum(flatten(both[1]), 0), both[1].shape());
  return where(both[1], take_axis(pad(source, {1, 0}), 0, ranks), both[0]);
}
ATEN_OP(masked_scatter, "masked_scatter(Tensor self, Tensor mask, Tensor source)");

// The gradient of the source: that of the selected elements in order, and then zeros.
Value masked_scatter_backward(Value gradient, Value mask, const Shape& shape) {
  const Value flags = flatten(broadcast_to(mask, gradient.shape()));
  const Expr count = product(shape);
  const Value places = where(prims::iota(mask.graph(), count) < sum(flags),
                             first_true_positions(flags, count) + 1, 0);
  return reshape(take_axis(pad(flatten(gradient), {1, 0}), 0, places), shape);
}
ATEN_OP(masked_scatter_backward,
        "masked_scatter_backward(Tensor grad_output, Tensor mask, SymInt[] sizes)");

// Each position, as often as its count says.
Value repeated_positions(Value counts, const std::optional<Expr>& given_total) {
  if (counts.rank() != 1 || !is_integer(counts.dtype()))
    fail("expected a vector of integer repeats, but got ", to_string(counts.type()));
  const Value wide = to(counts, DType::i64);
  require_all(wide >= 0, [] { return "a number of repeats cannot be negative"; });
  const Expr total = given_total ? *given_total : size_from(sum(wide));
  if (given_total) {
    require_all(eq(sum(wide), total), [] { return "output_size is not the sum of the repeats"; });
  }
  return to(run_numbers(cumsum(wide, 0), total), counts.dtype());
}
ATEN_OP(repeated_positions,
        "repeat_interleave.Tensor(Tensor repeats, *, SymInt? output_size=None)");
ATEN_OP(
    [](Value x, Value counts, std::optional<int64_t> dim, const std::optional<Expr>& total) {
      if (!dim) x = flatten(x);
      const int64_t axis = existing_axis(x, dim.value_or(0));
      return take_axis(x, axis, repeated_positions(broadcast_to(counts, {x.size(axis)}), total));
    },
    "repeat_interleave.self_Tensor(Tensor self, Tensor repeats, int? dim=None, *, "
    "SymInt? output_size=None)");

}  // namespace

Values true_positions(Value x) {
  const Value flags = flatten(to(x, DType::boolean));
  const Expr count = prims::bind(sum(flags), {.low = 0, .high = flags.size(0).bounds().high});
  return coordinates_in(x.shape(), first_true_positions(flags, count));
}
ATEN_OP(true_positions, "nonzero_numpy(Tensor self) -> Tensor[]",
        "where(Tensor condition) -> Tensor[]");

Value nonzero(Value x) { return narrow(stack(true_positions(x), 1), 1, 0, x.rank()); }
ATEN_OP(nonzero, "nonzero(Tensor self)", "argwhere(Tensor self)");

Value masked_select(Value x, Value mask) {
  Values both = broadcast_tensors({x, mask});
  return prims::gather(flatten(both[0]), true_positions(flatten(both[1])));
}
ATEN_OP(masked_select, "masked_select(Tensor self, Tensor mask)");

}  // namespace tensmith::ops
