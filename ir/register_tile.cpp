#include "ir/register_tile.h"

#include <algorithm>

namespace tensmith {
namespace {

// Each row may need an address of its own, and more would not fit the integer registers.
constexpr int64_t kMaxRows = 10;
constexpr int64_t kMaxVectors = 4;
constexpr int64_t kMinVectorBytes = 16;

// For the broadcast element, an unfused product, and the ones that widen a screened one.
int64_t spare_registers(const Target& target, std::optional<Dot> dot) {
  if (is_screened(dot)) return 3;
  if (dot && target.architecture == Target::Architecture::aarch64) return 3;  // words load early
  const bool is_fused = dot == Dot::i16_pairs ? adds_pairs_at_once(target) : target.has_fma;
  return is_fused ? 1 : 2;
}

}  // namespace

int64_t vector_lanes(const Target& target, DType dtype) {
  return int64_t{8} * target.vector_bytes / bit_width(compute_type(dtype));
}

int64_t tile_rows(const Target& target, int64_t vectors, std::optional<Dot> dot) {
  const int64_t spare = spare_registers(target, dot);
  return std::min((target.vector_registers - vectors - spare) / vectors, kMaxRows);
}

int64_t panel_columns(const Target& target, DType dtype, const Expr& columns,
                      std::optional<Dot> dot) {
  const int64_t lanes = vector_lanes(target, dtype);
  for (int64_t part = lanes * kMinVectorBytes / target.vector_bytes; part < lanes; part *= 2) {
    if (provably_less_equal(columns, part)) return part;
  }
  // An unknown count wastes half a panel on average, of what is taken to be a few hundred columns.
  constexpr int64_t kTypicalColumns = 256;
  int64_t best = lanes;
  double best_cost = 0;
  for (int64_t vectors = 1; vectors <= kMaxVectors; ++vectors) {
    // Integers are narrowed a whole panel at a time, which suits only a power of two.
    if (is_integer(dtype) && vectors == 3) continue;
    const int64_t width = vectors * lanes;
    const int64_t rows = tile_rows(target, vectors, dot);
    const int64_t padded = columns.is_constant()
                               ? round_up(columns, width).constant()
                               : kTypicalColumns + (mod(columns, width) == 0 ? 0 : width / 2);
    // A load costs about half of what a multiply-add does, since the two mostly overlap.
    const double loads = static_cast<double>(vectors + rows) / static_cast<double>(vectors * rows);
    const double cost = static_cast<double>(padded) * (1 + loads / 2);
    if (vectors == 1 || cost < best_cost) {
      best = width;
      best_cost = cost;
    }
  }
  return best;
}

}  // namespace tensmith
