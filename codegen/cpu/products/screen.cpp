#include "codegen/cpu/products/screen.h"

#include <mlir/Dialect/LLVMIR/LLVMDialect.h>

#include <algorithm>

#include "codegen/cpu/bodies/conversions.h"
#include "codegen/cpu/bodies/shuffles.h"
#include "codegen/cpu/products/dot_products.h"
#include "codegen/cpu/products/words.h"

namespace tensmith::cpu {
namespace {

// Times a byte, these stay within 16 bits: 256 * -128 and 128 * 255.
constexpr int64_t kLargestUnsignedPair = 256;
constexpr int64_t kLargestSignedPair = 128;
// An entry of a list: the word's position in the depth, its even terms, and its odd terms.
constexpr int64_t kEntryWords = 3;
// Keeps rows that are a power of two long from sharing a set of the cache.
constexpr int64_t kRowGapWords = 16;

// Words that are not 0 where the condition holds for any of their parts.
Val as_flag_words(Val condition, Val like) {
  return with_lane_bits(cast<mlir::arith::ExtSIOp>(condition, like.element_type()), 32);
}

Val lies_outside(Val x, int64_t low, int64_t high) {
  return unsigned_less(x.bits(high - low), x - x.bits(low));
}

Place word_place(int buffer, const Expr& index, int64_t lanes = 0) {
  return {.buffer = buffer, .dtype = DType::i32, .index = index, .lanes = lanes};
}

}  // namespace

TermScreen::TermScreen(Frame& frame, const Stage& stage, const ProductPlan& plan)
    : frame_(frame),
      stage_(stage),
      plan_(plan),
      is_signed_(plan.dot == Dot::screened_i16_u8),
      depth_(extents_of(stage.serial)),
      row_stride_(product(depth_) + kRowGapWords),
      lanes_(std::min<int64_t>(frame.target.vector_bytes, kScreenedSteps) / 4),
      rows_(plan.block_tiles * plan.heights.back()),
      words_(frame.add_scratch(DType::i32, rows_ * row_stride_)),
      starts_(frame.add_scratch(DType::i64, rows_ + 1)),
      lists_(frame.add_scratch(DType::i32, rows_ * product(depth_) * kEntryWords)) {}

void TermScreen::begin_block(const ProductBlock& block) {
  first_row_ = frame_.indices.counter_for(plan_.rows_of_tile(block.tiles.begin).begin, plan_.rows);
}

void TermScreen::take_rows(const ProductBlock& block) {
  Indices& indices = frame_.indices;
  const Range last = plan_.rows_of_tile(block.tiles.begin + block.tiles.count - 1);
  store(frame_, {.buffer = starts_, .dtype = DType::i64}, frame_.b.integer(0));
  const auto take_row = [&](const Expr& row, const Vals& before) {
    const Point point =
        plan_.at_row(block.batch, indices.counter_for(first_row_ + row, plan_.rows));
    const Val listed = screen_row(point, row, before[0]);
    store(frame_, {.buffer = starts_, .dtype = DType::i64, .index = row + 1}, listed);
    return Vals{listed};
  };
  indices.fold(last.begin + last.count - first_row_, {frame_.b.integer(0)}, take_row);
}

// These take and give the number of entries that the block has listed so far.
Val TermScreen::screen_row(const Point& point, const Expr& row, Val listed) {
  Shape vectors = depth_;
  vectors.back() = floor_div(vectors.back(), lanes_);
  return frame_.indices.fold_nest(vectors, {listed}, [&](Exprs position, const Vals& before) {
    position.back() = position.back() * lanes_;
    return Vals{screen_vector(point.with(stage_.serial, position), row, flatten(position, depth_),
                              before[0])};
  })[0];
}

Val TermScreen::screen_vector(const Point& point, const Expr& row, const Expr& first_word,
                              Val listed) {
  Builder& b = frame_.b;
  Place place = place_of(stage_.term[0], point);
  place.lanes = 4 * lanes_;
  place.index = place.index + frame_.indices.lane(place.lanes);
  const Val terms = load(frame_, place);
  Val bytes = terms;
  if (is_signed_) {
    const Val low = binary<mlir::arith::MaxSIOp>(terms, terms.bits(INT8_MIN));
    bytes = cast<mlir::arith::TruncIOp>(binary<mlir::arith::MinSIOp>(low, terms.bits(INT8_MAX)),
                                        b.ops().getI8Type());
  }
  const Val words = with_lane_bits(bytes, 32);
  const Val ones = splat(words.bits(0x01010101), lanes_);
  const Val pairs = is_signed_ ? byte_pair_sums(ones, words) : byte_pair_sums(words, ones);
  // A byte at either end of its range may have been clamped.
  const Val flags =
      is_signed_
          ? as_flag_words(lies_outside(pairs, -kLargestSignedPair, kLargestSignedPair), pairs) |
                as_flag_words(lies_outside(bytes, INT8_MIN + 1, INT8_MAX - 1), bytes)
          : as_flag_words(pairs.bits(kLargestUnsignedPair) < pairs, pairs);
  const Val are_large = flags != flags.bits(0);
  const Expr copy = row * row_stride_ + first_word + frame_.indices.lane(lanes_);
  store(frame_, word_place(words_, copy, lanes_), select(are_large, words.bits(0), words));
  const auto list = [&] {
    const Val wide = is_signed_ ? terms : cast<mlir::arith::ExtUIOp>(terms, b.ops().getI16Type());
    return Vals{list_words(wide, are_large, first_word, listed)};
  };
  return b.choose(any_lane(are_large), list, {listed})[0];
}

Val TermScreen::list_words(Val terms, Val are_large, const Expr& first_word, Val listed) {
  Builder& b = frame_.b;
  Indices& indices = frame_.indices;
  const Val halves = with_lane_bits(
      shuffle(terms, terms,
              [](int64_t lane) { return lane / 4 * 4 + lane % 2 * 2 + lane % 4 / 2; }),
      32);
  const Val packed = b.make<mlir::LLVM::BitcastOp>(b.ops().getIntegerType(lanes_), are_large.value);
  const Val mask = cast<mlir::arith::ExtUIOp>(packed, b.ops().getI64Type());
  const Val end = listed + b.make<mlir::LLVM::CtPopOp>(mask.value);
  b.fold(listed, end, {mask}, [&](Val number, const Vals& rest) {
    const Val lane = b.make<mlir::LLVM::CountTrailingZerosOp>(mask.type(), rest[0].value, true);
    const Expr entry = indices.counter_for(number, rows_ * product(depth_)) * kEntryWords;
    store(frame_, word_place(lists_, entry),
          convert(indices.value_of(first_word) + lane, DType::i64, DType::i32));
    for (const int64_t side : {0, 1}) {
      const Val at = (lane << 1) + b.integer(side);
      store(frame_, word_place(lists_, entry + 1 + side),
            b.make<mlir::LLVM::ExtractElementOp>(halves.value, at.value));
    }
    return Vals{rest[0] & (rest[0] - b.integer(1))};
  });
  return end;
}

Val TermScreen::word_at(const Expr& row, int64_t below, const Exprs& position) {
  const Expr index = (row - first_row_ + below) * row_stride_ + flatten(position, depth_);
  return load(frame_, word_place(words_, index));
}

Val TermScreen::list_start(const Expr& row) {
  return load(frame_, {.buffer = starts_, .dtype = DType::i64, .index = row - first_row_});
}

Vals TermScreen::multiply_list(const Expr& row, const Place& factor) {
  Builder& b = frame_.b;
  Indices& indices = frame_.indices;
  const Vals zeros(plan_.vectors(), splat(b.integer(0, b.ops().getI32Type()), plan_.lanes));
  const auto high_bytes = [&](Val pairs) {
    return is_signed_ ? pairs >> 8 : binary<mlir::arith::ShRSIOp>(pairs, pairs.bits(8));
  };
  return b.fold(list_start(row), list_start(row + 1), zeros, [&](Val number, Vals sums) {
    const Expr entry = indices.counter_for(number, rows_ * product(depth_)) * kEntryWords;
    const Val position = convert(load(frame_, word_place(lists_, entry)), DType::u32, DType::i64);
    Place place = factor;
    place.index = place.index + indices.counter_for(position, product(depth_)) * plan_.panel * 4;
    for (Val& sum : sums) {
      const Val pairs =
          with_lane_bits(load_words(frame_, Dot::screened_u8_i8, place, plan_.lanes), 16);
      for (const int64_t side : {0, 1}) {
        const Val terms = splat(load(frame_, word_place(lists_, entry + 1 + side)), plan_.lanes);
        const Val factors = with_lane_bits(high_bytes(side == 0 ? pairs << 8 : pairs), 32);
        sum = add_dot(frame_.target, Dot::i16_pairs, terms, factors, sum);
      }
      place.index = place.index + plan_.lanes * 4;
    }
    return sums;
  });
}

void TermScreen::add_listed(const Range& rows, const Place& factor, const Place& sums) {
  Indices& indices = frame_.indices;
  frame_.b.when(list_start(rows.begin) != list_start(rows.begin + rows.count), [&] {
    indices.loop(rows.count, [&](const Expr& row) {
      const Vals more = multiply_list(rows.begin + row, factor);
      for (int64_t vector = 0; vector < std::ssize(more); ++vector) {
        Place place = sums;
        place.index =
            sums.index + row * plan_.panel + indices.span_at(vector, plan_.lanes).position;
        store(frame_, place, load(frame_, place) + more[vector]);
      }
    });
  });
}

}  // namespace tensmith::cpu
