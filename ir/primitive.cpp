#include "ir/primitive.h"

#include <array>
#include <cstddef>

namespace tensmith {
namespace {

using enum trait::Trait;

struct Row {
  std::string_view name;
  int arity;
  int traits;
};

constexpr int with_implied(int traits) {
  if ((traits & view) != 0) traits |= linear;
  return (traits & (view | control)) != 0 ? traits | on_complex | on_narrow : traits;
}

constexpr std::array kTable = {
#define PRIMITIVE(name, arity, traits, rule) Row{#name, arity, with_implied(traits)},
#include "ir/primitives.def"
#undef PRIMITIVE
};

const Row& row_of(Prim prim) { return kTable[static_cast<size_t>(prim)]; }

}  // namespace

bool has_trait(Prim prim, trait::Trait trait) { return (row_of(prim).traits & trait) != 0; }

int arity(Prim prim) { return row_of(prim).arity; }

std::string_view name_of(Prim prim) { return row_of(prim).name; }

std::optional<Prim> parse_prim(std::string_view name) {
  for (size_t i = 0; i < kTable.size(); ++i) {
    if (kTable[i].name == name) return static_cast<Prim>(i);
  }
  return std::nullopt;
}

Prim combiner_of(Prim reduction) {
  switch (reduction) {
    case Prim::prod:
    case Prim::cumprod:
      return Prim::mul;
    case Prim::amax:
    case Prim::cummax:
      return Prim::maximum;
    case Prim::amin:
      return Prim::minimum;
    default:
      return Prim::add;
  }
}

}  // namespace tensmith
