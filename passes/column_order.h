// A product stores whole vectors of columns. Where its user takes the columns in another order, as
// that of a convolution's weight gradient does, it would have to scatter them.
#pragma once

#include "ir/graph.h"

namespace tensmith {

// Reorders either the columns of the factor or the stored result, whichever is smaller.
Graph order_columns(const Graph& graph);

}  // namespace tensmith
