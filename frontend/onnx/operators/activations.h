// The activations that one node may name: a recurrent layer, or a fused convolution.
#pragma once

#include <functional>
#include <optional>
#include <string>

#include "ir/graph.h"

namespace tensmith::onnx {

using Activation = std::function<Value(Value)>;
// Gives "alpha" or "beta", which are asked for in that order. One without a default is required.
using CoefficientOf =
    absl::FunctionRef<double(const std::string& name, std::optional<double> otherwise)>;

// The formula of the operator with that name, in either case, for floats of a compute type.
Activation activation_named(const std::string& name, CoefficientOf coefficient);

}  // namespace tensmith::onnx
