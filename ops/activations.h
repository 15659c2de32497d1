// Activation functions, and softmax.
#pragma once

#include <string>

#include "ops/scalar.h"

namespace tensmith::ops {

Value relu(Value x);
Value hardtanh(Value x, const Scalar& low, const Scalar& high);
Value leaky_relu(Value x, const Scalar& slope);
Value prelu(Value x, Value slope);  // one slope, or one for each entry of axis 1
Value elu(Value x, const Scalar& alpha, const Scalar& scale = 1, const Scalar& input_scale = 1);
Value selu(Value x);
Value celu(Value x, const Scalar& alpha);
Value gelu(Value x, const std::string& approximate = "none");  // or "tanh"
Value sigmoid(Value x);
Value silu(Value x);
Value hardsigmoid(Value x);
Value hardswish(Value x);
Value softplus(Value x, const Scalar& beta = 1, const Scalar& threshold = 20);
Value mish(Value x);
Value glu(Value x, int64_t dim);

// A `dtype` converts the input first.
Value softmax(Value x, int64_t dim, OptionalDType dtype = {});
Value log_softmax(Value x, int64_t dim, OptionalDType dtype = {});
Value safe_softmax(Value x, int64_t dim, OptionalDType dtype = {});  // 0 in a row of -infinity

}  // namespace tensmith::ops
