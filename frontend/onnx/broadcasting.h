// Broadcasting that only a call can decide. As a rule just the constant 1 stretches, which keeps
// indices simple. The exceptions are Expand, and sizes that a call chooses.
#pragma once

#include "ir/graph.h"

namespace tensmith::onnx {

// Binds a size that run-time axes or a whole run-time shape choose. Where it is 1, it stretches.
Expr chosen_size(Value scalar);
// The sizes in a list. If nothing is known of several, they are chosen sizes.
Shape shape_in(Value list);

// The operands of an elementwise operator, with chosen sizes stretched to those that they meet.
Values with_chosen_sizes_stretched(Values operands);

// Both sides broadcast: a 1 in the shape keeps the tensor's size.
Value expand_mutually(Value x, Shape shape);

}  // namespace tensmith::onnx
