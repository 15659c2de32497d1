#include "ops/logic.h"

#include <limits>

#include "ir/builder.h"
#include "ir/error.h"
#include "ops/arithmetic.h"
#include "ops/complex.h"
#include "ops/creation.h"
#include "ops/derivatives.h"
#include "ops/promotion.h"
#include "ops/reductions.h"
#include "ops/registration.h"
#include "ops/shapes.h"

namespace tensmith::ops {
namespace {

using enum Promotion;

Value truth(Value x) { return x.dtype() == DType::boolean ? x : ne(x, 0); }

Value bitwise(Prim prim, const std::vector<Operand>& operands) {
  if (DType dtype = result_type(operands); is_inexact(dtype)) {
    fail("cannot apply ", name_of(prim), " to ", to_string(dtype),
         ": it takes integers or booleans");
  }
  return elementwise(common, prim, operands);
}

// How far each element of the last two axes lies above the main diagonal.
Value diagonal_offsets(Value x) {
  if (x.rank() < 2) fail("cannot take a triangle of ", to_string(x.type()), ": it needs two axes");
  Shape matrix = {x.size(-2), x.size(-1)};
  return prims::positions(x.graph(), matrix, 1) - prims::positions(x.graph(), matrix, 0);
}

Value nan_to_num(Value x, std::optional<double> nan, std::optional<double> positive,
                 std::optional<double> negative) {
  if (is_complex(x.dtype())) {
    // PyTorch's derivative is 0 unless both parts are finite.
    return on_each_part(detach_where(~isfinite(x), x),
                        [&](Value y) { return nan_to_num(y, nan, positive, negative); });
  }
  if (!is_float(x.dtype())) return x;
  double largest = largest_finite(x.dtype());
  return where(isnan(x), nan.value_or(0),
               where(eq(x, infinity), positive.value_or(largest),
                     where(eq(x, -infinity), negative.value_or(-largest), x)));
}
ATEN_OP(nan_to_num,
        "nan_to_num(Tensor self, float? nan=None, float? posinf=None, float? neginf=None)");

Value isclose(Value a, Value b, double relative, double absolute, bool equal_nan) {
  require_same_dtype(a, b, "compare");
  if (relative < 0 || absolute < 0) {
    fail("the tolerances must not be negative, but are rtol=", relative, " and atol=", absolute);
  }
  Value close = eq(a, b);
  if (equal_nan) close = close | (isnan(a) & isnan(b));
  if (relative == 0 && absolute == 0) return close;
  a = to(a, float_type(a.dtype()));
  b = to(b, a.dtype());
  const Value error = abs(a - b);
  return close | (isfinite(error) & (error <= absolute + abs(relative * b)));
}
ATEN_OP(
    isclose,
    "isclose(Tensor self, Tensor other, float rtol=1e-05, float atol=1e-08, bool equal_nan=False)");

// These give a boolean of rank 0 for Python's bool.
ATEN_OP([](Value a, Value b, double relative, double absolute,
           bool equal_nan) { return all(isclose(a, b, relative, absolute, equal_nan)); },
        "allclose(Tensor self, Tensor other, float rtol=1e-05, float atol=1e-08, bool "
        "equal_nan=False) -> bool");

Value is_nonzero(Value x) {
  require(x.graph(), is_equal(x.type().element_count(), 1),
          [&] { return concat("the truth of ", to_string(x.type()), " is ambiguous"); });
  return truth(prims::reshape(x, {}));
}
ATEN_OP(is_nonzero, "is_nonzero(Tensor self) -> bool");

Value is_same_size(Value a, Value b) {
  Expr same = a.rank() == b.rank() ? 1 : 0;
  for (int64_t axis = 0; axis < a.rank() && same != 0; ++axis) {
    same = min(same, is_equal(a.size(axis), b.size(axis)));
  }
  return prims::sizes(a.graph(), DType::boolean, {}, {same});
}
ATEN_OP(is_same_size, "is_same_size(Tensor self, Tensor other) -> bool");

// Where the sizes may differ only at run time, the part that both have is compared.
Value equal_as_wholes(Value a, Value b) {
  const Value same_sizes = is_same_size(a, b);
  if (a.rank() != b.rank()) return same_sizes;
  for (int64_t axis = 0; axis < a.rank(); ++axis) {
    const Expr shared = min(a.size(axis), b.size(axis));
    a = prims::slice_axis(a, axis, 0, shared);
    b = prims::slice_axis(b, axis, 0, shared);
  }
  return all(eq(a, b)) & same_sizes;
}
ATEN_OP(equal_as_wholes, "equal(Tensor self, Tensor other) -> bool");

ATEN_OP([](const Operand& x,
           const Operand& amount) { return elementwise(common, Prim::shift_left, {x, amount}); },
        "bitwise_left_shift.Tensor(Tensor self, Tensor other)",
        "bitwise_left_shift.Tensor_Scalar(Tensor self, Scalar other)",
        "bitwise_left_shift.Scalar_Tensor(Scalar self, Tensor other)",
        "__lshift__.Tensor(Tensor self, Tensor other)",
        "__lshift__.Scalar(Tensor self, Scalar other)");

}  // namespace

Value eq(const Operand& a, const Operand& b) { return elementwise(to_bool, Prim::eq, {a, b}); }
ATEN_OP(eq, "eq.Tensor(Tensor self, Tensor other)", "eq.Scalar(Tensor self, Scalar other)");

Value ne(const Operand& a, const Operand& b) { return elementwise(to_bool, Prim::ne, {a, b}); }
ATEN_OP(ne, "ne.Tensor(Tensor self, Tensor other)", "ne.Scalar(Tensor self, Scalar other)",
        "not_equal.Tensor(Tensor self, Tensor other)",
        "not_equal.Scalar(Tensor self, Scalar other)");

Value lt(const Operand& a, const Operand& b) { return elementwise(to_bool, Prim::lt, {a, b}); }
ATEN_OP(lt, "lt.Tensor(Tensor self, Tensor other)", "lt.Scalar(Tensor self, Scalar other)",
        "less.Tensor(Tensor self, Tensor other)", "less.Scalar(Tensor self, Scalar other)");

Value le(const Operand& a, const Operand& b) { return elementwise(to_bool, Prim::le, {a, b}); }
ATEN_OP(le, "le.Tensor(Tensor self, Tensor other)", "le.Scalar(Tensor self, Scalar other)",
        "less_equal.Tensor(Tensor self, Tensor other)",
        "less_equal.Scalar(Tensor self, Scalar other)");

Value gt(const Operand& a, const Operand& b) { return lt(b, a); }
ATEN_OP(gt, "gt.Tensor(Tensor self, Tensor other)", "gt.Scalar(Tensor self, Scalar other)",
        "greater.Tensor(Tensor self, Tensor other)", "greater.Scalar(Tensor self, Scalar other)");

Value ge(const Operand& a, const Operand& b) { return le(b, a); }
ATEN_OP(ge, "ge.Tensor(Tensor self, Tensor other)", "ge.Scalar(Tensor self, Scalar other)",
        "greater_equal.Tensor(Tensor self, Tensor other)",
        "greater_equal.Scalar(Tensor self, Scalar other)");

Value isnan(Value x) {
  return is_inexact(x.dtype()) ? ne(x, x) : full_like(x, false, DType::boolean);
}
ATEN_OP(isnan, "isnan(Tensor self)");

Value isinf(Value x) {
  if (is_complex(x.dtype())) return isinf(real(x)) | isinf(imag(x));
  return is_float(x.dtype()) ? eq(abs(x), infinity) : isnan(x);
}
ATEN_OP(isinf, "isinf(Tensor self)");
ATEN_OP([](Value x) { return x >= infinity; }, "isposinf(Tensor self)");
ATEN_OP([](Value x) { return x <= -infinity; }, "isneginf(Tensor self)");

Value isfinite(Value x) {
  return is_complex(x.dtype()) ? isfinite(real(x)) & isfinite(imag(x)) : abs(x) < infinity;
}
ATEN_OP(isfinite, "isfinite(Tensor self)");

Value logical_not(Value x) { return ~truth(x); }
ATEN_OP(logical_not, "logical_not(Tensor self)");

Value logical_and(Value a, Value b) { return truth(a) & truth(b); }
ATEN_OP(logical_and, "logical_and(Tensor self, Tensor other)");

Value logical_or(Value a, Value b) { return truth(a) | truth(b); }
ATEN_OP(logical_or, "logical_or(Tensor self, Tensor other)");

Value logical_xor(Value a, Value b) { return truth(a) ^ truth(b); }
ATEN_OP(logical_xor, "logical_xor(Tensor self, Tensor other)");

Value bitwise_not(Value x) { return bitwise(Prim::bitwise_not, {x}); }
ATEN_OP(bitwise_not, "bitwise_not(Tensor self)");

Value bitwise_and(const Operand& a, const Operand& b) { return bitwise(Prim::bitwise_and, {a, b}); }
ATEN_OP(bitwise_and, "bitwise_and.Tensor(Tensor self, Tensor other)",
        "bitwise_and.Scalar(Tensor self, Scalar other)",
        "bitwise_and.Scalar_Tensor(Scalar self, Tensor other)",
        "__and__.Tensor(Tensor self, Tensor other)", "__and__.Scalar(Tensor self, Scalar other)");

Value bitwise_or(const Operand& a, const Operand& b) { return bitwise(Prim::bitwise_or, {a, b}); }
ATEN_OP(bitwise_or, "bitwise_or.Tensor(Tensor self, Tensor other)",
        "bitwise_or.Scalar(Tensor self, Scalar other)",
        "bitwise_or.Scalar_Tensor(Scalar self, Tensor other)",
        "__or__.Tensor(Tensor self, Tensor other)", "__or__.Scalar(Tensor self, Scalar other)");

Value bitwise_xor(const Operand& a, const Operand& b) { return bitwise(Prim::bitwise_xor, {a, b}); }
ATEN_OP(bitwise_xor, "bitwise_xor.Tensor(Tensor self, Tensor other)",
        "bitwise_xor.Scalar(Tensor self, Scalar other)",
        "bitwise_xor.Scalar_Tensor(Scalar self, Tensor other)",
        "__xor__.Tensor(Tensor self, Tensor other)", "__xor__.Scalar(Tensor self, Scalar other)");

Value bitwise_right_shift(const Operand& x, const Operand& amount) {
  return elementwise(common, Prim::shift_right, {x, amount});
}
ATEN_OP(bitwise_right_shift, "bitwise_right_shift.Tensor(Tensor self, Tensor other)",
        "bitwise_right_shift.Tensor_Scalar(Tensor self, Scalar other)",
        "bitwise_right_shift.Scalar_Tensor(Scalar self, Tensor other)",
        "__rshift__.Tensor(Tensor self, Tensor other)",
        "__rshift__.Scalar(Tensor self, Scalar other)");

Value where(Value condition, const Operand& then, const Operand& otherwise) {
  Graph& graph = condition.graph();
  DType dtype = result_type({then, otherwise});
  return prims::apply(Prim::where,
                      broadcast_tensors({truth(condition), then.to_tensor(graph, dtype),
                                         otherwise.to_tensor(graph, dtype)}));
}
ATEN_OP(where, "where.self(Tensor condition, Tensor self, Tensor other)",
        "where.ScalarSelf(Tensor condition, Scalar self, Tensor other)",
        "where.ScalarOther(Tensor condition, Tensor self, Scalar other)",
        "where.Scalar(Tensor condition, Scalar self, Scalar other)");

Value masked_fill(Value x, Value mask, const Operand& value) {
  return where(mask, value.to_tensor(x.graph(), x.dtype()), x);
}
ATEN_OP(masked_fill, "masked_fill.Scalar(Tensor self, Tensor mask, Scalar value)",
        "masked_fill.Tensor(Tensor self, Tensor mask, Tensor value)");

Value tril(Value x, const Expr& diagonal) {
  return masked_fill(x, diagonal_offsets(x) > diagonal, 0);
}
ATEN_OP(tril, "tril(Tensor self, SymInt diagonal=0)");

Value triu(Value x, const Expr& diagonal) {
  return masked_fill(x, diagonal_offsets(x) < diagonal, 0);
}
ATEN_OP(triu, "triu(Tensor self, SymInt diagonal=0)");

}  // namespace tensmith::ops
