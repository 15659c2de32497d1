// The primitives of the core graph, and their traits. `primitives.def` is the table.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

namespace tensmith {

enum class Prim : uint8_t {
#define PRIMITIVE(name, arity, traits, rule) name,
#include "ir/primitives.def"
#undef PRIMITIVE
};

namespace trait {
enum Trait : uint16_t {
  none = 0,
  source = 1 << 0,
  elementwise = 1 << 1,
  commutative = 1 << 2,
  costly = 1 << 3,  // dearer to compute again than to load
  view = 1 << 4,
  reduction = 1 << 5,
  contraction = 1 << 6,
  effect = 1 << 7,  // stays, and stays in order, though nothing uses a result
  control = 1 << 8,
  cumulative = 1 << 9,
  opaque = 1 << 10,  // a host step of its own, which is never folded, prepared or fused
  stored = 1 << 11,  // its {data} is a tensor that the artifact holds
  // A view has the next three without saying so, and control flow has the last two.
  linear = 1 << 12,      // in each inexact operand, the others being held; it has a transpose rule
  on_complex = 1 << 13,  // takes complex operands, so `lower_complex` must know how to split it
  on_narrow = 1 << 14,   // takes narrow operands, since it only moves their bits
};
}  // namespace trait

bool has_trait(Prim prim, trait::Trait trait);
int arity(Prim prim);  // -1 for any number of operands
std::string_view name_of(Prim prim);
std::optional<Prim> parse_prim(std::string_view name);

// The elementwise primitive that a reduction or a running fold folds with.
Prim combiner_of(Prim reduction);

}  // namespace tensmith
