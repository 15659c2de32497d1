// Rounds a weight to codes, in nodes that a preparation runs, and gives it dequantized.
// A weight that is not finite makes its scale so, and with that all the weights that share it.
#pragma once

#include "ir/graph.h"

namespace tensmith::quantization {

// Symmetric i8 codes, with an f32 scale for all that differ only along `axes`. Gives f32.
Value int8_by_channel(Value weight, const Ints& axes);

// Each run of a matrix's row has a bf16 scale. Both give the matrix's own type.
Value int8_in_groups(Value matrix);  // symmetric, in runs of 64
Value int4_in_groups(Value matrix);  // with zero points, in runs of 32

}  // namespace tensmith::quantization
