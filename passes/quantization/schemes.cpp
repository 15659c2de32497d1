#include "passes/quantization/schemes.h"

namespace tensmith {
Value quantized_layer(const Layer& layer, const Scheme&, const Values& operands) {
  return operands[0].graph().emit(layer.node->prim, operands, layer.node->attributes)[0];
}
}  // namespace tensmith
