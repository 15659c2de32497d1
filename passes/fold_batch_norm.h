// Folds per-channel scales and shifts that follow a convolution or a matrix product into its
// weights and one bias. The new weights are nodes over parameters, so they end up in a preparation.
#pragma once

#include "ir/graph.h"

namespace tensmith {

// Expects the views as `simplify` leaves them.
Graph fold_batch_norm(const Graph& graph);

}  // namespace tensmith
