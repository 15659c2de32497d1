// Splits each complex value into a real and an imaginary tensor, so that later stages see only real
// numbers. Inputs, outputs, stored tensors and the buffers of routines hold pairs (ir/pairs.h).
#pragma once

#include "ir/graph.h"

namespace tensmith {

bool holds_complex(const Graph& graph);

Graph lower_complex(const Graph& graph);

}  // namespace tensmith
