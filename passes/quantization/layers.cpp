#include "passes/quantization/layers.h"

namespace tensmith {
std::vector<Layer> find_layers(const Graph&) { return {}; }
}  // namespace tensmith
