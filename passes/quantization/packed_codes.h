// A matrix of stored codes as an `unpack` node, which keeps them at their own width.
#pragma once

#include "passes/quantization/coded_operand.h"

namespace tensmith::quantization {

// The [depth, columns] matrix that the operand is, or that it is the transpose of. The depth may
// have grown to a whole number of groups. Nothing unless the scales serve groups along the depth.
std::optional<Value> packed_matrix(const CodedOperand& operand, bool transposed);

}  // namespace tensmith::quantization
