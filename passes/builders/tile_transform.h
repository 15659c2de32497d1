// A composite that multiplies small tiles by one constant matrix on both sides. Fusion unrolls it,
// so that a tile is loaded once and its zero coefficients cost nothing.
#pragma once

#include <vector>

#include "ir/graph.h"

namespace tensmith {

using Matrix = std::vector<std::vector<double>>;

// `matrix * tile * transpose(matrix)`, for the tiles on `axis` and the next one.
Value tile_transform(Value x, int64_t axis, const Matrix& matrix);

// Its attributes are {axis} and {matrix}, an f64 tensor. No row of that is all zeros.
bool is_tile_transform(const Node& node);

}  // namespace tensmith
