// A float graph in which each lossy layer can be measured, or switched to its lossy form, by an
// input. So one compilation serves every such experiment.
#pragma once

#include <span>

#include "compiler/verification/lossy_layers.h"

namespace tensmith {

// After the graph's own inputs come a bool[] for each layer, and one more. A layer whose switch is
// on is computed in both forms. The last switch decides whether the lossy results are passed on.
//
// After its own outputs comes an f64[2] for each layer: the sums of squares of the difference of
// the two forms and of the float form, where that is finite, over all iterations. Both are 0 for a
// layer that is off, that does not run, or that is part of a loop's condition.
//
// The graph has been through `run_graph_passes`.
Graph make_probe(const Graph& graph, std::span<const LossyLayer> layers);

}  // namespace tensmith
