// Padding and cropping.
#pragma once

#include <optional>
#include <string>

#include "ops/scalar.h"

namespace tensmith::ops {

// `amounts` are (low, high) pairs, from the last axis backwards; a negative one crops. The modes
// are "constant", "reflect", "replicate" and "circular".
Value pad(Value x, const Exprs& amounts, const std::string& mode = "constant",
          const std::optional<Scalar>& value = {});
// For one axis, and amounts that are not negative.
Value pad_axis(Value x, int64_t axis, const Expr& low, const Expr& high, const Operand& fill = 0);
// Puts `step - 1` zeros after each element of an axis.
Value spread(Value x, int64_t axis, int64_t step);

}  // namespace tensmith::ops
