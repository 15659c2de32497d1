// Instructions that multiply a few narrow numbers in each 32-bit lane, and add the products to a
// sum there. Such a lane is a word. Weight packing lays out words, and product kernels multiply
// them.
#pragma once

#include <cstdint>
#include <optional>

#include "ir/expr.h"
#include "ir/target.h"

namespace tensmith {

enum class Dot : uint8_t {
  i16_pairs,    // every CPU; a factor of i8 is widened first
  u8_i8_quads,  // the term is unsigned
  i8_quads,
  bf16_pairs,  // into f32
  // x86 without VNNI adds two products of bytes in 16 bits, which saturate. So the terms are
  // screened, and the few words that might saturate go another way. The depth must be a fixed
  // multiple of `kScreenedSteps`. It pays if u8 terms are mostly below 128, and i16 ones within 64.
  screened_u8_i8,
  screened_i16_u8,
};

constexpr int64_t kScreenedSteps = 32;

inline bool is_screened(std::optional<Dot> dot) {
  return dot == Dot::screened_u8_i8 || dot == Dot::screened_i16_u8;
}

// The one that the target has for a term and a factor of these types, if any.
std::optional<Dot> dot_of(const Target& target, DType term, DType factor);

// Whether one instruction multiplies i16 pairs and adds them to the sums.
inline bool adds_pairs_at_once(const Target& target) {
  return target.byte_dot == Target::ByteDot::unsigned_by_signed;
}

// How many steps of the depth a word holds.
inline int64_t steps_of(Dot dot) { return dot == Dot::i16_pairs || dot == Dot::bf16_pairs ? 2 : 4; }

// A matrix unit's register is a square of words or sums. Four hold a tile's sums.
constexpr int64_t kUnitSide = 16;
constexpr int64_t kUnitTile = 2 * kUnitSide;

// Whether the target's matrix unit takes a product whose depth is that many words.
bool suits_matrix_unit(const Target& target, std::optional<Dot> dot, const Expr& words,
                       const Expr& columns);

}  // namespace tensmith
