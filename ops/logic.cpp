#include "ops/logic.h"

#include <limits>

#include "ir/builder.h"
#include "ir/error.h"
#include "ops/arithmetic.h"
#include "ops/creation.h"
#include "ops/promotion.h"
#include "ops/registration.h"
#include "ops/shapes.h"

namespace tensmith::ops {
namespace {

using enum Promotion;

Value truth(Value x) { return x.dtype() == DType::boolean ? x : ne(x, 0); }

Value bitwise(Prim prim, const std::vector<Operand>& operands) {
  if (DType dtype = result_type(operands); is_float(dtype)) {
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

double largest_finite(DType dtype) {
  if (dtype == DType::f16) return 0x1.ffcp15;
  if (dtype == DType::bf16) return 0x1.fep127;
  return dtype == DType::f32 ? std::numeric_limits<float>::max()
                             : std::numeric_limits<double>::max();
}

Value nan_to_num(Value x, std::optional<double> nan, std::optional<double> positive,
                 std::optional<double> negative) {
  if (!is_float(x.dtype())) return x;
  double largest = largest_finite(x.dtype());
  return where(isnan(x), nan.value_or(0),
               where(eq(x, infinity), positive.value_or(largest),
                     where(eq(x, -infinity), negative.value_or(-largest), x)));
}
ATEN_OP(nan_to_num,
        "nan_to_num(Tensor self, float? nan=None, float? posinf=None, float? neginf=None)");

}  // namespace

Value eq(const Operand& a, const Operand& b) { return elementwise(to_bool, Prim::eq, {a, b}); }
ATEN_OP(eq, "eq.Tensor(Tensor self, Tensor other)", "eq.Scalar(Tensor self, Scalar other)");

Value ne(const Operand& a, const Operand& b) { return elementwise(to_bool, Prim::ne, {a, b}); }
ATEN_OP(ne, "ne.Tensor(Tensor self, Tensor other)", "ne.Scalar(Tensor self, Scalar other)");

Value lt(const Operand& a, const Operand& b) { return elementwise(to_bool, Prim::lt, {a, b}); }
ATEN_OP(lt, "lt.Tensor(Tensor self, Tensor other)", "lt.Scalar(Tensor self, Scalar other)");

Value le(const Operand& a, const Operand& b) { return elementwise(to_bool, Prim::le, {a, b}); }
ATEN_OP(le, "le.Tensor(Tensor self, Tensor other)", "le.Scalar(Tensor self, Scalar other)");

Value gt(const Operand& a, const Operand& b) { return lt(b, a); }
ATEN_OP(gt, "gt.Tensor(Tensor self, Tensor other)", "gt.Scalar(Tensor self, Scalar other)");

Value ge(const Operand& a, const Operand& b) { return le(b, a); }
ATEN_OP(ge, "ge.Tensor(Tensor self, Tensor other)", "ge.Scalar(Tensor self, Scalar other)");

Value isnan(Value x) {
  return is_float(x.dtype()) ? ne(x, x) : full_like(x, false, DType::boolean);
}
ATEN_OP(isnan, "isnan(Tensor self)");

Value isinf(Value x) { return is_float(x.dtype()) ? eq(abs(x), infinity) : isnan(x); }
ATEN_OP(isinf, "isinf(Tensor self)");
ATEN_OP([](Value x) { return eq(x, infinity); }, "isposinf(Tensor self)");
ATEN_OP([](Value x) { return eq(x, -infinity); }, "isneginf(Tensor self)");

Value isfinite(Value x) { return abs(x) < infinity; }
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
        "__and__.Tensor(Tensor self, Tensor other)", "__and__.Scalar(Tensor self, Scalar other)");

Value bitwise_or(const Operand& a, const Operand& b) { return bitwise(Prim::bitwise_or, {a, b}); }
ATEN_OP(bitwise_or, "bitwise_or.Tensor(Tensor self, Tensor other)",
        "bitwise_or.Scalar(Tensor self, Scalar other)", "__or__.Tensor(Tensor self, Tensor other)",
        "__or__.Scalar(Tensor self, Scalar other)");

Value bitwise_xor(const Operand& a, const Operand& b) { return bitwise(Prim::bitwise_xor, {a, b}); }
ATEN_OP(bitwise_xor, "bitwise_xor.Tensor(Tensor self, Tensor other)",
        "bitwise_xor.Scalar(Tensor self, Scalar other)",
        "__xor__.Tensor(Tensor self, Tensor other)", "__xor__.Scalar(Tensor self, Scalar other)");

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
