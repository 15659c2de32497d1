// Instructions that multiply a few narrow numbers in each 32-bit lane, and add the products to a
// sum there. Such a lane is a word. Weight packing lays out words, and product kernels multiply
// them.
#pragma once

#include <cstdint>
#include <optional>

#include "ir/target.h"

namespace tensmith {

enum class Dot : uint8_t {
  i16_pairs,    // every CPU; a factor of i8 is widened first
  u8_i8_quads,  // the term is unsigned
  i8_quads,
  bf16_pairs,  // into f32
};

// The one that the target has for a term and a factor of these types, if any.
std::optional<Dot> dot_of(const Target& target, DType term, DType factor);

// How many steps of the depth a word holds.
inline int64_t steps_of(Dot dot) { return dot == Dot::i16_pairs || dot == Dot::bf16_pairs ? 2 : 4; }

}  // namespace tensmith
