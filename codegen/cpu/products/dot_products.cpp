#include "codegen/cpu/products/dot_products.h"

#include <mlir/Dialect/LLVMIR/LLVMDialect.h>
#include <mlir/Dialect/Vector/IR/VectorOps.h>

#include "codegen/cpu/bodies/shuffles.h"
#include "ir/error.h"

namespace tensmith::cpu {
namespace {

// The same bits, as the narrow numbers that `dot` multiplies.
Val split_words(Val words, Dot dot) {
  Builder& b = *words.builder;
  const mlir::Type part = dot == Dot::bf16_pairs ? mlir::Type(b.ops().getBF16Type())
                                                 : b.ops().getIntegerType(32 / steps_of(dot));
  const auto type = mlir::VectorType::get({words.lanes() * steps_of(dot)}, part);
  return b.make<mlir::LLVM::BitcastOp>(type, words.value);
}

Val call_intrinsic(const std::string& name, mlir::Type result, const Vals& arguments) {
  Builder& b = *arguments[0].builder;
  llvm::SmallVector<mlir::Value> values;
  for (const Val& argument : arguments) values.push_back(argument.value);
  return b.make<mlir::LLVM::CallIntrinsicOp>(result, b.ops().getStringAttr("llvm." + name), values);
}

// The same vector, at no cost, but LLVM's rewrites do not see where it came from.
Val fenced(Val vector) {
  if (vector.is_float()) return call_intrinsic("arithmetic.fence", vector.type(), {vector});
  Builder& b = *vector.builder;
  const int64_t words = vector.lanes() * vector.element_type().getIntOrFloatBitWidth() / 32;
  const auto floats = mlir::VectorType::get({words}, b.ops().getF32Type());
  const Val fence = fenced(b.make<mlir::LLVM::BitcastOp>(floats, vector.value));
  return b.make<mlir::LLVM::BitcastOp>(vector.type(), fence.value);
}

std::string x86_pair_products(int64_t bits) {
  if (bits == 128) return "x86.sse2.pmadd.wd";
  return bits == 256 ? "x86.avx2.pmadd.wd" : "x86.avx512.pmaddw.d.512";
}

// Terms of a screened kind cannot saturate the sums of pairs.
Val add_screened_dot(Val unsigned_words, Val signed_words, Val sums) {
  const Val pairs = byte_pair_sums(unsigned_words, signed_words);
  const Val ones = splat(pairs.bits(1), pairs.lanes());
  return fenced(sums +
                call_intrinsic(x86_pair_products(32 * sums.lanes()), sums.type(), {pairs, ones}));
}

// The names with "avx512" also stand for AVX-VNNI's encodings.
Val add_x86_dot(const Target& target, Dot dot, Val terms, Val factors, Val sums) {
  terms = splat(terms, sums.lanes());
  if (dot == Dot::screened_u8_i8) return add_screened_dot(terms, factors, sums);
  if (dot == Dot::screened_i16_u8) return add_screened_dot(factors, terms, sums);
  terms = split_words(terms, dot);
  factors = split_words(factors, dot);
  const int64_t bits = 32 * sums.lanes();
  auto accumulate = [&](std::string_view name) {
    return call_intrinsic(concat(name, bits), sums.type(), {sums, terms, factors});
  };
  if (dot == Dot::u8_i8_quads) return accumulate("x86.avx512.vpdpbusd.");
  if (dot == Dot::bf16_pairs) return accumulate("x86.avx512bf16.dpbf16ps.");
  if (dot != Dot::i16_pairs) bug(target.name, " has no product of signed bytes");
  if (target.byte_dot != Target::ByteDot::none) return accumulate("x86.avx512.vpdpwssd.");
  // Unfenced, the products of several steps would be added to each other first, in more registers.
  return fenced(sums + call_intrinsic(x86_pair_products(bits), sums.type(), {terms, factors}));
}

// The word that all lanes hold, if they visibly do.
Val common_word(Val words) {
  if (words.lanes() == 0) return words;
  auto broadcast = words.value.getDefiningOp<mlir::vector::BroadcastOp>();
  return broadcast ? Val{words.builder, broadcast.getSource()} : Val{};
}

// AArch64 multiplies by one lane of a register. Unfenced, LLVM would fill every lane as it loads
// the word, which takes a turn from the vector units.
Val in_first_lane(Val word, Dot dot) {
  Builder& b = *word.builder;
  const Val empty = b.make<mlir::LLVM::PoisonOp>(mlir::VectorType::get({4}, word.type()));
  const Val words =
      b.make<mlir::LLVM::InsertElementOp>(empty.value, word.value, b.integer(0).value);
  return fenced(split_words(words, dot));
}

Val repeat_lane(Val vector, int64_t lane) {
  return shuffle(vector, vector, [&](int64_t) { return lane; });
}

// The first of each pair, then the second of each.
Val separate_pairs(Val words) {
  const Val pairs = split_words(words, Dot::i16_pairs);
  return fenced(shuffle(pairs, pairs, [](int64_t lane) { return lane % 4 * 2 + lane / 4; }));
}

// smlal and smlal2. The rows of a tile share the work of separating the factors.
Val add_aarch64_pairs(Val terms, Val factors, Val sums) {
  const Val word = common_word(terms);
  terms = word ? in_first_lane(word, Dot::i16_pairs) : separate_pairs(terms);
  factors = separate_pairs(factors);
  for (int64_t side : {0, 1}) {
    const Val term = word ? lanes_of(repeat_lane(terms, side), 0, 4) : lanes_of(terms, 4 * side, 4);
    sums = sums + call_intrinsic("aarch64.neon.smull", sums.type(),
                                 {lanes_of(factors, 4 * side, 4), term});
  }
  return sums;
}

Val add_aarch64_dot(Dot dot, Val terms, Val factors, Val sums) {
  if (dot == Dot::i16_pairs) return add_aarch64_pairs(terms, factors, sums);
  if (dot == Dot::u8_i8_quads) bug("aarch64 has no product of unsigned and signed bytes");
  if (const Val word = common_word(terms)) {
    const Val parts = in_first_lane(word, dot);
    terms = repeat_lane(word.builder->make<mlir::LLVM::BitcastOp>(factors.type(), parts.value), 0);
  }
  return call_intrinsic(dot == Dot::i8_quads ? "aarch64.neon.sdot" : "aarch64.neon.bfdot",
                        sums.type(), {sums, split_words(factors, dot), split_words(terms, dot)});
}

}  // namespace

Val byte_pair_sums(Val unsigned_words, Val signed_words) {
  const int64_t words = unsigned_words.lanes();
  const std::string name = words == 4   ? "x86.ssse3.pmadd.ub.sw.128"
                           : words == 8 ? "x86.avx2.pmadd.ub.sw"
                                        : "x86.avx512.pmaddubs.w.512";
  const auto type = mlir::VectorType::get({2 * words}, signed_words.builder->ops().getI16Type());
  return call_intrinsic(
      name, type,
      {split_words(unsigned_words, Dot::u8_i8_quads), split_words(signed_words, Dot::u8_i8_quads)});
}

Val add_dot(const Target& target, Dot dot, Val terms, Val factors, Val sums) {
  return target.architecture == Target::Architecture::aarch64
             ? add_aarch64_dot(dot, terms, factors, sums)
             : add_x86_dot(target, dot, terms, factors, sums);
}

}  // namespace tensmith::cpu
