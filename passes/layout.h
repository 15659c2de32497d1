// Keeps a convolutional network channels last. Front ends wrap each convolution in transposes; this
// pass moves the one after it down the graph, until it cancels the one before the next.
#pragma once

#include "ir/graph.h"

namespace tensmith {

// Only values that stem from a convolution, or from an input that is channels last, change their
// order of axes.
Graph choose_layout(const Graph& graph);

}  // namespace tensmith
