#include "ops/creation.h"

#include <algorithm>
#include <cmath>

#include "ir/builder.h"
#include "ir/error.h"
#include "ops/arithmetic.h"
#include "ops/logic.h"
#include "ops/promotion.h"
#include "ops/registration.h"
#include "ops/shapes.h"

namespace tensmith::ops {
namespace {

Value new_full(Value x, const Shape& shape, const Scalar& value, OptionalDType dtype) {
  return full(x.graph(), shape, value, dtype.value_or(x.dtype()));
}
ATEN_OP(new_full, "new_full(Tensor self, SymInt[] size, Scalar fill_value, " TENSOR_OPTIONS ")");
ATEN_OP([](Value x, const Shape& shape, OptionalDType to) { return new_full(x, shape, 0, to); },
        "new_zeros(Tensor self, SymInt[] size, " TENSOR_OPTIONS ")",
        "new_empty(Tensor self, SymInt[] size, " TENSOR_OPTIONS ")");
ATEN_OP([](Value x, const Shape& shape, OptionalDType to) { return new_full(x, shape, 1, to); },
        "new_ones(Tensor self, SymInt[] size, " TENSOR_OPTIONS ")");

Value scalar_tensor(Graph& graph, const Operand& value, OptionalDType dtype) {
  return value.to_tensor(graph, dtype.value_or(default_float));
}
ATEN_OP(scalar_tensor, "scalar_tensor(Scalar s, " TENSOR_OPTIONS ")");

Value fill(Value x, const Operand& value) {
  return broadcast_to(value.to_tensor(x.graph(), x.dtype()), x.shape());
}
ATEN_OP(fill, "fill.Scalar(Tensor self, Scalar value)", "fill.Tensor(Tensor self, Tensor value)");
ATEN_OP([](Value x) { return fill(x, 0); }, "zero(Tensor self)");

// Each half is measured from its own end, so that both ends are exact.
Value linspace(Graph& graph, const Scalar& start, const Scalar& end, const Expr& steps,
               OptionalDType dtype) {
  require_sizes(graph, {steps});
  DType result = dtype.value_or(default_float);
  auto exact = [&](const Scalar& x) { return to(x.to_tensor(graph, result), DType::f64); };
  Value step = (exact(end) - exact(start)) / max(steps - 1, 1);
  Value i = prims::iota(graph, steps);
  return to(where(i < max(floor_div(steps, 2), 1), exact(start) + step * i,
                  exact(end) - step * (steps - 1 - i)),
            result);
}
ATEN_OP(linspace, "linspace(Scalar start, Scalar end, int steps, " TENSOR_OPTIONS ")");

Expr count_integers(Graph& graph, const Expr& start, const Expr& end, const Expr& step) {
  if (!step.is_constant()) {
    require(graph, 1 - is_equal(step, 0), [] { return "the step of a range cannot be 0"; });
  }
  return max(ceil_div(end - start, step), 0);
}

Expr count_floats(Graph& graph, const Scalar& start, const Scalar& end, const Scalar& step) {
  if (start.is_constant() && end.is_constant() && step.is_constant()) {
    return max(Scalar(std::ceil((end.number() - start.number()) / step.number())).integer(), 0);
  }
  return size_from(maximum(ceil((end.to_tensor(graph, DType::f64) - start) / step), 0));
}

bool is_whole(const Scalar& x) {
  return !is_float(x.dtype()) ||
         (std::trunc(x.number()) == x.number() && std::abs(x.number()) < 0x1p53);
}

}  // namespace

Value full(Graph& graph, const Shape& shape, const Scalar& value, OptionalDType dtype) {
  require_sizes(graph, shape);
  return broadcast_to(value.to_tensor(graph, dtype.value_or(result_type({value}))), shape);
}
ATEN_OP(full, "full(SymInt[] size, Scalar fill_value, " TENSOR_OPTIONS ")");

Value full_like(Value x, const Scalar& value, OptionalDType dtype) {
  return broadcast_to(value.to_tensor(x.graph(), dtype.value_or(x.dtype())), x.shape());
}
ATEN_OP(full_like, "full_like(Tensor self, Scalar fill_value, " TENSOR_OPTIONS MEMORY_FORMAT ")");
ATEN_OP([](Value x, OptionalDType dtype) { return full_like(x, 0, dtype); },
        "zeros_like(Tensor self, " TENSOR_OPTIONS MEMORY_FORMAT ")",
        "empty_like(Tensor self, " TENSOR_OPTIONS MEMORY_FORMAT ")");
ATEN_OP([](Value x, OptionalDType dtype) { return full_like(x, 1, dtype); },
        "ones_like(Tensor self, " TENSOR_OPTIONS MEMORY_FORMAT ")");

Value zeros(Graph& graph, const Shape& shape, OptionalDType dtype) {
  return full(graph, shape, 0.0, dtype);
}
ATEN_OP(zeros, "zeros(SymInt[] size, " TENSOR_OPTIONS ")",
        "empty.memory_format(SymInt[] size, " TENSOR_OPTIONS MEMORY_FORMAT ")");
ATEN_OP([](Graph& graph, const Shape& shape, const Ints& /*physical_layout*/,
           OptionalDType dtype) { return zeros(graph, shape, dtype); },
        "empty_permuted(SymInt[] size, int[] physical_layout, " TENSOR_OPTIONS ")");

Value ones(Graph& graph, const Shape& shape, OptionalDType dtype) {
  return full(graph, shape, 1.0, dtype);
}
ATEN_OP(ones, "ones(SymInt[] size, " TENSOR_OPTIONS ")");

Value arange(Graph& graph, const Scalar& start, const Scalar& end, const Scalar& step,
             OptionalDType dtype) {
  if (step.equals(0)) fail("the step of a range cannot be 0");
  DType result = dtype.value_or(result_type({start, end, step, 0}));
  // An i64 range truncates its bounds and its step before it counts.
  if (result == DType::i64 || (is_whole(start) && is_whole(end) && is_whole(step))) {
    if (step.integer() == 0) fail("the step of a range of integers cannot be ", step.number());
    Value i =
        prims::iota(graph, count_integers(graph, start.integer(), end.integer(), step.integer()));
    if (step.integer() != 1) i = i * step.integer();
    return to(start.integer() == 0 ? i : i + start.integer(), result);
  }
  Value i = prims::iota(graph, count_floats(graph, start, end, step));
  if (!is_float(result)) return to(i * step.integer() + start.integer(), result);
  return to(to(i, DType::f64) * step + start, result);
}
ATEN_OP(arange, "arange.start_step(Scalar start, Scalar end, Scalar step=1, " TENSOR_OPTIONS ")");
ATEN_OP([](Graph& graph, const Scalar& start, const Scalar& end,
           OptionalDType dtype) { return arange(graph, start, end, 1, dtype); },
        "arange.start(Scalar start, Scalar end, " TENSOR_OPTIONS ")");
ATEN_OP([](Graph& graph, const Scalar& end,
           OptionalDType dtype) { return arange(graph, 0, end, 1, dtype); },
        "arange(Scalar end, " TENSOR_OPTIONS ")");

Value eye(Graph& graph, const Expr& rows, const Expr& columns, OptionalDType dtype) {
  Shape shape = {rows, columns};
  require_sizes(graph, shape);
  return to(eq(prims::positions(graph, shape, 0), prims::positions(graph, shape, 1)),
            dtype.value_or(default_float));
}
ATEN_OP(eye, "eye.m(SymInt n, SymInt m, " TENSOR_OPTIONS ")");
ATEN_OP([](Graph& graph, const Expr& n, OptionalDType dtype) { return eye(graph, n, n, dtype); },
        "eye(SymInt n, " TENSOR_OPTIONS ")");

}  // namespace tensmith::ops
