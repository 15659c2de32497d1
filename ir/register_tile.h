// The shape of the accumulator tile that a product keeps in vector registers. Weight packing and
// the CPU emitter both follow it.
#pragma once

#include "ir/dot_product.h"
#include "ir/target.h"
#include "ir/type.h"

namespace tensmith {

// Elements of the type's compute type in one vector register.
int64_t vector_lanes(const Target& target, DType dtype);

// The most rows that fit the registers beside one row of a panel of `vectors` vectors.
int64_t tile_rows(const Target& target, int64_t vectors, std::optional<Dot> dot = {});

// The tile's width that serves a product with that many columns best: a whole number of vectors,
// or one narrower vector.
int64_t panel_columns(const Target& target, DType dtype, const Expr& columns,
                      std::optional<Dot> dot = {});

}  // namespace tensmith
