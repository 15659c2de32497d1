// Rewrites the products of a few rows by a long, narrow run-time matrix, which is what attention
// over a cache of keys and values comes to. Memory limits them, so each such matrix should be read
// once, front to back, and by all threads.
//
// Matrices of a batch that are the same, as those of grouped heads are, get their rows together.
// The product then becomes a plain sum, which needs no panels; a long one is summed in blocks.
#pragma once

#include "ir/graph.h"

namespace tensmith {

Graph stream_thin_products(const Graph& graph);

}  // namespace tensmith
