// The graph follows integer tensors symbolically, but only whole ones. Exporters also join sizes
// with data, and compute sizes in floats, as in `floor(float(n) / 2)`. These functions follow one
// element at a time, through floats too, wherever rounding cannot change the result.
#pragma once

#include <optional>

#include "ir/graph.h"

namespace tensmith::onnx {

// An element of a tensor of integers or booleans, whose shape is static, if sizes decide it.
std::optional<Expr> known_element(Value x, int64_t position);

// The same integers, as a table of symbolic values if sizes decide them all. Else x itself.
Value resolved(Value x);

// The same integers, which now count as data: binding one gives a new symbol.
Value hidden(Value x);

}  // namespace tensmith::onnx
