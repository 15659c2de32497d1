#include "ops/creation.h"

#include <algorithm>
#include <cmath>

#include "ir/builder.h"
#include "ir/error.h"
#include "ops/arithmetic.h"
#include "ops/derivatives.h"
#include "ops/logic.h"
#include "ops/movement.h"
#include "ops/promotion.h"
#include "ops/registration.h"
#include "ops/shapes.h"

namespace tensmith::ops {
namespace {

// A float or a flag that is known only at run time comes as a tensor of rank 0.
Value filled(Graph& graph, const Shape& shape, const Operand& value, OptionalDType dtype) {
  if (const Scalar* number = value.scalar()) return full(graph, shape, *number, dtype);
  require_sizes(graph, shape);
  const DType own = value.tensor()->dtype();
  const DType result = dtype.value_or(is_float(own) ? default_float : own);
  return broadcast_to(value.to_tensor(graph, result), shape);
}
ATEN_OP(filled, "full(SymInt[] size, Scalar fill_value, " TENSOR_OPTIONS ")");
ATEN_OP(
    [](Value x, const Operand& value, OptionalDType dtype) {
      return filled(x.graph(), x.shape(), value, dtype.value_or(x.dtype()));
    },
    "full_like(Tensor self, Scalar fill_value, " TENSOR_OPTIONS MEMORY_FORMAT ")");

Value new_full(Value x, const Shape& shape, const Operand& value, OptionalDType dtype) {
  return filled(x.graph(), shape, value, dtype.value_or(x.dtype()));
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
Value evenly_spaced(Graph& graph, const Operand& start, const Operand& end, const Expr& steps,
                    DType dtype) {
  require_sizes(graph, {steps});
  auto exact = [&](const Operand& x) {
    const Value value = detach(x.to_tensor(graph, dtype));
    if (value.rank() != 0)
      fail("the ends of a range have no axes, but got ", to_string(value.type()));
    return to(value, promote_types(dtype, DType::f64));
  };
  Value step = (exact(end) - exact(start)) / max(steps - 1, 1);
  Value i = prims::iota(graph, steps);
  return where(i < max(floor_div(steps, 2), 1), exact(start) + step * i,
               exact(end) - step * (steps - 1 - i));
}

DType spacing_type(const Operand& start, const Operand& end, OptionalDType dtype) {
  const bool has_complex_end = is_complex(result_type({start, end}));
  if (has_complex_end && dtype && !is_complex(*dtype))
    fail("a range with a complex end cannot be ", to_string(*dtype));
  return dtype.value_or(has_complex_end ? complex_type(default_float) : default_float);
}

Value linspace(Graph& graph, const Operand& start, const Operand& end, const Expr& steps,
               OptionalDType dtype) {
  const DType result = spacing_type(start, end, dtype);
  return to(evenly_spaced(graph, start, end, steps, result), result);
}
#define SPACING(name, more)                                                                \
  name "(Scalar start, Scalar end, int steps, " more TENSOR_OPTIONS ")",                   \
      name ".Scalar_Tensor(Scalar start, Tensor end, int steps, " more TENSOR_OPTIONS ")", \
      name ".Tensor_Scalar(Tensor start, Scalar end, int steps, " more TENSOR_OPTIONS ")", \
      name ".Tensor_Tensor(Tensor start, Tensor end, int steps, " more TENSOR_OPTIONS ")"
ATEN_OP(linspace, SPACING("linspace", ""));

Value logspace(Graph& graph, const Operand& start, const Operand& end, const Expr& steps,
               double base, OptionalDType dtype) {
  const DType result = spacing_type(start, end, dtype);
  return to(pow(full(graph, {}, base, DType::f64), evenly_spaced(graph, start, end, steps, result)),
            result);
}
ATEN_OP(logspace, SPACING("logspace", "float base=10., "));

// Unlike arange, it includes its end.
Value closed_range(Graph& graph, const Scalar& start, const Scalar& end, const Scalar& step,
                   OptionalDType dtype) {
  const double spans = (end.number() - start.number()) / step.number();
  if (!std::isfinite(spans) || spans < 0)
    fail("the step of a range must lead from its start to its end");
  const Value i = prims::iota(graph, Scalar(spans + 1).integer());
  return to(to(i, DType::f64) * step + start, dtype.value_or(default_float));
}
ATEN_OP(closed_range, "range.step(Scalar start, Scalar end, Scalar step=1, " TENSOR_OPTIONS ")");

ATEN_OP([](Value x, int64_t dim) { return prims::iota(x.graph(), x.size(existing_axis(x, dim))); },
        "_dim_arange(Tensor like, int dim)");
ATEN_OP([](Value x) { return prims::sizes(x.graph(), DType::i64, {x.rank()}, x.shape()); },
        "_shape_as_tensor(Tensor self)");

// The rows and columns of a triangle's elements. A mark at the start of each row, summed, numbers
// the rows.
template <bool lower>
Value triangle_indices(Graph& graph, const Expr& rows, const Expr& columns, const Expr& offset,
                       OptionalDType dtype) {
  require_sizes(graph, {rows, columns});
  const Expr shift = offset + (lower ? 1 : 0);
  // The sum of clamp(i, 0, columns) over all i below n.
  const auto area = [&](const Expr& n) {
    const Expr sloped = max(min(n, columns), 0);
    return floor_div(sloped * (sloped - 1), 2) + max(n - columns, 0) * columns;
  };
  const Expr left = area(rows + shift) - area(shift);
  const Expr count = max(lower ? left : rows * columns - left, 0);
  const Value border = minimum(maximum(prims::iota(graph, rows) + shift, 0), columns);
  const Value lengths = lower ? border : columns - border;
  const Value starts = prims::cumsum(lengths, 0) - lengths;
  const Value marks = prims::scatter(zeros(graph, {count + 1}, DType::i64), full_like(starts, 1),
                                     {starts}, prims::Combine::add);
  const Value row = prims::slice_axis(prims::cumsum(marks, 0), 0, 0, count) - 1;
  const Value column =
      prims::iota(graph, count) - prims::gather(lower ? starts : starts - border, {row});
  return to(stack({row, column}, 0), dtype.value_or(DType::i64));
}
#define TRIANGLE                                                                              \
  "(int row, int col, int offset=0, *, ScalarType? dtype=long, Layout? layout=None, Device? " \
  "device=None, bool? pin_memory=None)"
ATEN_OP(triangle_indices<true>, "tril_indices" TRIANGLE);
ATEN_OP(triangle_indices<false>, "triu_indices" TRIANGLE);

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
  return !is_inexact(x.dtype()) ||
         (std::trunc(x.number()) == x.number() && std::abs(x.number()) < 0x1p53);
}

}  // namespace

Value full(Graph& graph, const Shape& shape, const Scalar& value, OptionalDType dtype) {
  require_sizes(graph, shape);
  return broadcast_to(value.to_tensor(graph, dtype.value_or(result_type({value}))), shape);
}

Value full_like(Value x, const Scalar& value, OptionalDType dtype) {
  return broadcast_to(value.to_tensor(x.graph(), dtype.value_or(x.dtype())), x.shape());
}
ATEN_OP([](Value x, OptionalDType dtype) { return full_like(x, 0, dtype); },
        "zeros_like(Tensor self, " TENSOR_OPTIONS MEMORY_FORMAT ")",
        "empty_like(Tensor self, " TENSOR_OPTIONS MEMORY_FORMAT ")");
ATEN_OP([](Value x, OptionalDType dtype) { return full_like(x, 1, dtype); },
        "ones_like(Tensor self, " TENSOR_OPTIONS MEMORY_FORMAT ")");

Value zeros(Graph& graph, const Shape& shape, OptionalDType dtype) {
  return full(graph, shape, 0.0, dtype);
}
ATEN_OP(zeros, "zeros(SymInt[] size, " TENSOR_OPTIONS ")",
        "_efficientzerotensor(SymInt[] size, " TENSOR_OPTIONS ")",
        "empty.memory_format(SymInt[] size, " TENSOR_OPTIONS MEMORY_FORMAT ")");
ATEN_OP([](Graph& graph, const Shape& shape, const Exprs& /*layout*/,
           OptionalDType dtype) { return zeros(graph, shape, dtype); },
        "empty_permuted(SymInt[] size, int[] physical_layout, " TENSOR_OPTIONS ")",
        "empty_strided(SymInt[] size, SymInt[] stride, " TENSOR_OPTIONS ")");
ATEN_OP([](Value x, const Shape& shape, const Exprs& /*strides*/,
           OptionalDType dtype) { return new_full(x, shape, 0, dtype); },
        "new_empty_strided(Tensor self, SymInt[] size, SymInt[] stride, " TENSOR_OPTIONS ")");

Value ones(Graph& graph, const Shape& shape, OptionalDType dtype) {
  return full(graph, shape, 1.0, dtype);
}
ATEN_OP(ones, "ones(SymInt[] size, " TENSOR_OPTIONS ")");

Value arange(Graph& graph, const Scalar& start, const Scalar& end, const Scalar& step,
             OptionalDType dtype) {
  if (step.equals(0)) fail("the step of a range cannot be 0");
  DType result = dtype.value_or(result_type({start, end, step, 0}));
  if (is_whole(start) && is_whole(end) && is_whole(step)) {
    Value i =
        prims::iota(graph, count_integers(graph, start.integer(), end.integer(), step.integer()));
    if (step.integer() != 1) i = i * step.integer();
    return to(start.integer() == 0 ? i : i + start.integer(), result);
  }
  Value i = prims::iota(graph, count_floats(graph, start, end, step));
  if (!is_inexact(result)) return to(i * step.integer() + start.integer(), result);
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
