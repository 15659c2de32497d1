#include "ops/activations.h"

#include <numbers>

#include "ir/error.h"
#include "ops/arithmetic.h"
#include "ops/derivatives.h"
#include "ops/logic.h"
#include "ops/promotion.h"
#include "ops/reductions.h"
#include "ops/registration.h"
#include "ops/shapes.h"
#include "ops/transcendental.h"
#include "ops/views.h"

namespace tensmith::ops {
namespace {

using std::numbers::inv_sqrtpi;
using std::numbers::sqrt2;

constexpr double kGeluCubic = 0.044715;

// A formula in the compute type, with the derivative rule of that name.
Value smooth(const char* name, Value x, absl::FunctionRef<Value(Value)> formula) {
  return in_float(x, [&](Value x) { return with_derivative(name, x, formula); });
}

Value relu_tangent(Value /*x*/, Value y, Value dx) { return where(y <= 0, 0, dx); }
DERIVATIVE("relu", unary<relu_tangent>);

// The quotients' own derivatives divide infinity by infinity, far to the left.
Value sigmoid_tangent(Value /*x*/, Value y, Value dx) { return dx * (y * (1 - y)); }
DERIVATIVE("sigmoid", unary<sigmoid_tangent>);

// These start again from the input, so that no intermediate value of the forward pass is stored.
// The outer barrier, once transposed, keeps them out of a product's epilogue, where they run
// slower.
Value silu_tangent(Value x, Value /*y*/, Value dx) {
  x = barrier(x);
  Value gate = sigmoid(x);
  return barrier(dx * (gate * (1 + x * (1 - gate))));
}
DERIVATIVE("silu", unary<silu_tangent>);

Value gelu_tangent(Value x, Value /*y*/, Value dx) {
  x = barrier(x);
  return barrier(dx *
                 (0.5 * (1 + erf(x * (1 / sqrt2))) + x * (inv_sqrtpi / sqrt2) * exp(-0.5 * x * x)));
}
DERIVATIVE("gelu", unary<gelu_tangent>);

Value gelu_gate(Value x) { return tanh(sqrt2 * inv_sqrtpi * (x + kGeluCubic * (x * x * x))); }

Value gelu_tanh_tangent(Value x, Value /*y*/, Value dx) {
  x = barrier(x);
  Value gate = gelu_gate(x);
  Value inner = sqrt2 * inv_sqrtpi * (1 + 3 * kGeluCubic * (x * x));
  return barrier(dx * (0.5 * (1 + gate + x * (1 - gate * gate) * inner)));
}
DERIVATIVE("gelu_tanh", unary<gelu_tanh_tangent>);

Value row_sums(const Application& at, Value x) {
  Ints axes = at.attributes.ints("axes");
  return axes.empty() ? x : sum(x, axes, true);
}

Tangents softmax_tangent(const Application& at, const Tangents& tangents) {
  Value y = at.results[0];
  return {y * (only(tangents) - row_sums(at, y * only(tangents)))};
}
// The Jacobian is symmetric.
DERIVATIVE("softmax", softmax_tangent,
           [](const Application& at, const Tangents& cotangents,
              const std::vector<bool>& /*wanted*/) { return softmax_tangent(at, cotangents); });

DERIVATIVE("log_softmax", [](const Application& at, const Tangents& tangents) {
  return Tangents{only(tangents) - row_sums(at, exp(at.results[0]) * only(tangents))};
});

Value relu6(Value x) { return hardtanh(x, 0, 6); }
ATEN_OP(relu6, "relu6(Tensor self)");

Value threshold(Value x, const Scalar& limit, const Scalar& value) {
  return masked_fill(x, widen(x) <= limit.to_tensor(x.graph(), widen(x).dtype()), value);
}
ATEN_OP(threshold, "threshold(Tensor self, Scalar threshold, Scalar value)");

Value log_sigmoid(Value x) {
  return smooth("log_sigmoid", x, [](Value x) { return minimum(x, 0) - log1p(exp(-abs(x))); });
}
Value log_sigmoid_tangent(Value x, Value /*y*/, Value dx) { return dx * sigmoid(-x); }
DERIVATIVE("log_sigmoid", unary<log_sigmoid_tangent>);
ATEN_OP(log_sigmoid, "log_sigmoid(Tensor self)");
ATEN_OP(
    [](Value x) {
      return Values{log_sigmoid(x), in_float(detach(x), [](Value x) { return exp(-abs(x)); })};
    },
    "log_sigmoid_forward(Tensor self) -> (Tensor, Tensor)");

// The bound is rounded to the input's type. NaN passes, with a derivative of 0.
Value shrink(Value x, const Scalar& bound, bool subtracts) {
  require_float(x, "shrink");
  const Value limit = widen(bound.to_tensor(x.graph(), x.dtype()));
  return in_float(x, [&](Value x) {
    const Value kept = subtracts ? x - where(x > 0, limit, -limit) : x;
    return detach_where(isnan(x), where(abs(x) <= limit, 0, kept));
  });
}
ATEN_OP([](Value x, const Scalar& bound) { return shrink(x, bound, false); },
        "hardshrink(Tensor self, Scalar lambd=0.5)");
ATEN_OP(
    [](Value x, const Scalar& bound) {
      if (!(bound.number() >= 0)) {
        fail("the lambd of softshrink cannot be negative, but is ", bound.number());
      }
      return shrink(x, bound, true);
    },
    "softshrink(Tensor self, Scalar lambd=0.5)");

Value broadcast_prelu(Value x, Value slope) {
  require_same_dtype(x, slope, "take the prelu of");
  return where(x > 0, x, x * slope);
}
ATEN_OP(broadcast_prelu, "_prelu_kernel(Tensor self, Tensor weight)");

// Hands `formula` the input in its compute type, and the maximum of each row.
Value over_rows(const char* name, Value x, int64_t dim, OptionalDType dtype,
                absl::FunctionRef<Value(Value x, Value peak)> formula) {
  x = to(x, dtype.value_or(x.dtype()));
  require_float(x, "take the softmax of");
  const auto rows = [&](Value x) { return formula(x, reduce(Prim::amax, x, {dim}, true)); };
  return in_float(x, [&](Value x) {
    return with_derivative(name, x, rows, {{"axes", axes_from_end(x, {dim})}});
  });
}

}  // namespace

Value relu(Value x) {
  return with_derivative("relu", x, [](Value x) { return maximum(x, 0); });
}
ATEN_OP(relu, "relu(Tensor self)");

Value hardtanh(Value x, const Scalar& low, const Scalar& high) {
  return clamp_strictly(x, low.to_tensor(x.graph(), x.dtype()),
                        high.to_tensor(x.graph(), x.dtype()));
}
ATEN_OP(hardtanh, "hardtanh(Tensor self, Scalar min_val=-1, Scalar max_val=1)");

Value leaky_relu(Value x, const Scalar& slope) {
  return in_float(x, [&](Value x) { return where(x > 0, x, x * slope); });
}
ATEN_OP(leaky_relu, "leaky_relu(Tensor self, Scalar negative_slope=0.01)");

Value prelu(Value x, Value slope) {
  slope = x.rank() < 2 ? reshape(slope, {}) : along_axis(slope, 1, x.rank());
  return where(x > 0, x, x * align_to(slope, x.shape()));
}
ATEN_OP(prelu, "prelu(Tensor self, Tensor weight)");

// expm1 never sees a positive input, so the gradient stays finite.
Value elu(Value x, const Scalar& alpha, const Scalar& scale, const Scalar& input_scale) {
  return in_float(x, [&](Value x) {
    Value below = expm1(where(x > 0, 0, x) * input_scale) * (alpha.number() * scale.number());
    return where(x > 0, x * scale, below);
  });
}
ATEN_OP(elu, "elu(Tensor self, Scalar alpha=1, Scalar scale=1, Scalar input_scale=1)");

Value selu(Value x) { return elu(x, 1.6732632423543772, 1.0507009873554805); }
ATEN_OP(selu, "selu(Tensor self)");

Value celu(Value x, const Scalar& alpha) {
  if (alpha.equals(0)) fail("the alpha of celu cannot be 0");
  return elu(x, alpha, 1, 1 / alpha.number());
}
ATEN_OP(celu, "celu(Tensor self, Scalar alpha=1.0)");

Value gelu(Value x, const std::string& approximate) {
  if (approximate == "none") {
    return smooth("gelu", x, [](Value x) { return 0.5 * x * (1 + erf(x * (1 / sqrt2))); });
  }
  if (approximate != "tanh") {
    fail("expected the approximation 'none' or 'tanh', but got '", approximate, "'");
  }
  return smooth("gelu_tanh", x, [](Value x) { return 0.5 * x * (1 + gelu_gate(x)); });
}
ATEN_OP(gelu, "gelu(Tensor self, *, str approximate='none')");

Value sigmoid(Value x) {
  return smooth("sigmoid", x, [](Value x) { return 1 / (1 + exp(-x)); });
}
ATEN_OP(sigmoid, "sigmoid(Tensor self)", "special_expit(Tensor self)");

Value silu(Value x) {
  return smooth("silu", x, [](Value x) { return x / (1 + exp(-x)); });
}
ATEN_OP(silu, "silu(Tensor self)");

Value hardsigmoid(Value x) {
  return in_float(x, [](Value x) { return relu6(x + 3) * (1.0 / 6); });
}
ATEN_OP(hardsigmoid, "hardsigmoid(Tensor self)");

Value hardswish(Value x) {
  return in_float(x, [](Value x) { return x * hardsigmoid(x); });
}
ATEN_OP(hardswish, "hardswish(Tensor self)");

// Linear above the threshold. exp never sees those values, so the gradient stays finite.
Value softplus(Value x, const Scalar& beta, const Scalar& threshold) {
  return in_float(x, [&](Value x) {
    Value linear = x * beta > threshold;
    return where(linear, x, log1p(exp(where(linear, 0, x * beta))) / beta);
  });
}
ATEN_OP(softplus, "softplus(Tensor self, Scalar beta=1, Scalar threshold=20)");

Value mish(Value x) {
  return in_float(x, [](Value x) { return x * tanh(softplus(x)); });
}
ATEN_OP(mish, "mish(Tensor self)");

Value glu(Value x, int64_t dim) {
  Expr half = floor_div(x.size(existing_axis(x, dim)), 2);
  return in_float(x, [&](Value x) {
    Values halves = split_with_sizes(x, {half, half}, dim);
    return halves[0] * sigmoid(halves[1]);
  });
}
ATEN_OP(glu, "glu(Tensor self, int dim=-1)");

Value softmax(Value x, int64_t dim, OptionalDType dtype) {
  return over_rows("softmax", x, dim, dtype, [&](Value x, Value peak) {
    Value weights = exp(x - peak);
    return weights * (1 / sum(weights, {dim}, true));
  });
}
ATEN_OP(softmax, "softmax.int(Tensor self, int dim, ScalarType? dtype=None)");
ATEN_OP([](Value x, int64_t dim, bool wide) { return softmax(wide ? widen(x) : x, dim); },
        "_softmax(Tensor self, int dim, bool half_to_float)");

Value log_softmax(Value x, int64_t dim, OptionalDType dtype) {
  return over_rows("log_softmax", x, dim, dtype, [&](Value x, Value peak) {
    return x - peak - log(sum(exp(x - peak), {dim}, true));
  });
}
ATEN_OP(log_softmax, "log_softmax.int(Tensor self, int dim, ScalarType? dtype=None)");
ATEN_OP([](Value x, int64_t dim, bool wide) { return log_softmax(wide ? widen(x) : x, dim); },
        "_log_softmax(Tensor self, int dim, bool half_to_float)");

// A row of -infinity is not shifted, so its weights are 0, and they are divided by 1.
Value safe_softmax(Value x, int64_t dim, OptionalDType dtype) {
  return over_rows("softmax", x, dim, dtype, [&](Value x, Value peak) {
    Value masked = eq(peak, -infinity);
    Value weights = exp(x - where(masked, 0, peak));
    return weights * (1 / where(masked, 1, sum(weights, {dim}, true)));
  });
}
ATEN_OP(safe_softmax, "_safe_softmax(Tensor self, int dim, ScalarType? dtype=None)");

}  // namespace tensmith::ops
