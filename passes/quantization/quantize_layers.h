// Quantizes the layers of a graph. The static codes of a convolution's input are made where its
// values are, ahead of any views, pools and concatenations, so that no float copy is stored.
#pragma once

#include <span>

#include "passes/quantization/schemes.h"

namespace tensmith {

// There is a scheme for each layer.
Graph quantize_layers(const Graph& graph, std::span<const Layer> layers,
                      std::span<const Scheme> schemes);

}  // namespace tensmith
