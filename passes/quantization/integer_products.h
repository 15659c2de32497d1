// A product of two coded operands, as an exact sum of integers.
#pragma once

#include "ir/target.h"
#include "passes/quantization/coded_operand.h"

namespace tensmith::quantization {

// Stands for the result of `node`, a matrix product or a convolution. Nothing if the scales change
// along the depth, or if sums that they scale might overflow.
std::optional<Value> integer_product(const Node& node, const CodedOperand& term,
                                     const CodedOperand& factor, const Target& target);

}  // namespace tensmith::quantization
