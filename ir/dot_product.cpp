#include "ir/dot_product.h"

namespace tensmith {

std::optional<Dot> dot_of(const Target& target, DType term, DType factor) {
  using enum DType;
  using ByteDot = Target::ByteDot;
  if (target.is_gpu()) return std::nullopt;
  if (term == i16 && (factor == i16 || factor == i8)) return Dot::i16_pairs;
  if (term == bf16 && factor == bf16 && target.has_bf16_dot) return Dot::bf16_pairs;
  if (target.architecture == Target::Architecture::x86_64 && target.byte_dot == ByteDot::none) {
    if (term == u8 && factor == i8) return Dot::screened_u8_i8;
    if (term == i16 && factor == u8) return Dot::screened_i16_u8;
  }
  if (factor != i8) return std::nullopt;
  if (term == u8 && target.byte_dot == ByteDot::unsigned_by_signed) return Dot::u8_i8_quads;
  if (term == i8 && target.byte_dot == ByteDot::signed_by_signed) return Dot::i8_quads;
  return std::nullopt;
}

// The unit is several times faster than vectors, so it pays when half full.
bool suits_matrix_unit(const Target& target, std::optional<Dot> dot, const Expr& words,
                       const Expr& columns) {
  return target.has_matrix_unit && (dot == Dot::u8_i8_quads || dot == Dot::bf16_pairs) &&
         words.is_constant() && words.constant() >= kUnitSide / 2 &&
         !provably_less_equal(columns, kUnitSide / 2);
}

}  // namespace tensmith
