// PyTorch's own primitives, in the namespace prims, which its decompositions leave in a graph.
#include "ir/builder.h"
#include "ir/error.h"
#include "ops/arithmetic.h"
#include "ops/complex.h"
#include "ops/inverse_functions.h"
#include "ops/logic.h"
#include "ops/promotion.h"
#include "ops/registration.h"
#include "ops/shapes.h"
#include "ops/transcendental.h"
#include "ops/views.h"

namespace tensmith::ops {
namespace {

ATEN_OP(abs, "prims::abs(Tensor self)");
ATEN_OP(acos, "prims::acos(Tensor self)");
ATEN_OP(acosh, "prims::acosh(Tensor self)");
ATEN_OP(asin, "prims::asin(Tensor self)");
ATEN_OP(asinh, "prims::asinh(Tensor self)");
ATEN_OP(atan, "prims::atan(Tensor self)");
ATEN_OP(atanh, "prims::atanh(Tensor self)");
ATEN_OP(bitwise_not, "prims::bitwise_not(Tensor self)");
ATEN_OP(ceil, "prims::ceil(Tensor self)");
ATEN_OP(conj, "prims::conj(Tensor(a) a) -> Tensor(a)", "prims::conj_physical(Tensor self)");
ATEN_OP(cos, "prims::cos(Tensor self)");
ATEN_OP(cosh, "prims::cosh(Tensor self)");
ATEN_OP(erf, "prims::erf(Tensor self)");
ATEN_OP(exp, "prims::exp(Tensor self)");
ATEN_OP(expm1, "prims::expm1(Tensor self)");
ATEN_OP(floor, "prims::floor(Tensor self)");
ATEN_OP(imag, "prims::imag(Tensor(a) self) -> Tensor(a)");
ATEN_OP(isfinite, "prims::isfinite(Tensor self)");
ATEN_OP(log, "prims::log(Tensor self)");
ATEN_OP(log1p, "prims::log1p(Tensor self)");
ATEN_OP(neg, "prims::neg(Tensor self)");
ATEN_OP(real, "prims::real(Tensor(a) self) -> Tensor(a)");
ATEN_OP(reciprocal, "prims::reciprocal(Tensor self)");
ATEN_OP(round, "prims::round(Tensor self)");
ATEN_OP(rsqrt, "prims::rsqrt(Tensor self)");
ATEN_OP(sign, "prims::sign(Tensor self)");
ATEN_OP(sin, "prims::sin(Tensor self)");
ATEN_OP(sinh, "prims::sinh(Tensor self)");
ATEN_OP(sqrt, "prims::sqrt(Tensor self)");
ATEN_OP(tan, "prims::tan(Tensor self)");
ATEN_OP(tanh, "prims::tanh(Tensor self)");
ATEN_OP(trunc, "prims::trunc(Tensor self)");

ATEN_OP([](const Operand& a, const Operand& b) { return add(a, b); },
        "prims::add(Tensor self, Tensor other)");
ATEN_OP([](const Operand& a, const Operand& b) { return sub(a, b); },
        "prims::sub(Tensor self, Tensor other)");
ATEN_OP(mul, "prims::mul(Tensor self, Tensor other)");
// Unlike aten.div, it divides integers as C does.
ATEN_OP([](const Operand& a,
           const Operand& b) { return elementwise(Promotion::common, Prim::div, {a, b}); },
        "prims::div(Tensor self, Tensor other)");
ATEN_OP(fmod, "prims::fmod(Tensor self, Tensor other)");
ATEN_OP(remainder, "prims::remainder(Tensor self, Tensor other)");
ATEN_OP(pow, "prims::pow(Tensor self, Tensor other)");
ATEN_OP(maximum, "prims::maximum(Tensor self, Tensor other)");
ATEN_OP(minimum, "prims::minimum(Tensor self, Tensor other)");
ATEN_OP(bitwise_and, "prims::bitwise_and(Tensor self, Tensor other)");
ATEN_OP(bitwise_or, "prims::bitwise_or(Tensor self, Tensor other)");
ATEN_OP(bitwise_xor, "prims::bitwise_xor(Tensor self, Tensor other)");
ATEN_OP(eq, "prims::eq(Tensor self, Tensor other)");
ATEN_OP(ne, "prims::ne(Tensor self, Tensor other)");
ATEN_OP(lt, "prims::lt(Tensor self, Tensor other)");
ATEN_OP(le, "prims::le(Tensor self, Tensor other)");
ATEN_OP(gt, "prims::gt(Tensor self, Tensor other)");
ATEN_OP(ge, "prims::ge(Tensor self, Tensor other)");
ATEN_OP(where, "prims::where(Tensor pred, Tensor a, Tensor b)");

ATEN_OP(to, "prims::convert_element_type(Tensor a, ScalarType dtype)");
ATEN_OP([](Value x) { return x; },
        "prims::device_put(Tensor a, Device device, bool non_blocking=False)");
ATEN_OP(reshape, "prims::reshape(Tensor a, SymInt[] shape)");
ATEN_OP(permute, "prims::transpose(Tensor(a) a, int[] permutation) -> Tensor(a)");

Value squeeze_unit_axes(Value x, const Ints& dims) {
  for (const int64_t dim : dims) {
    const int64_t axis = existing_axis(x, dim);
    agree(x.graph(), x.size(axis), 1, [&] {
      return concat("cannot squeeze axis ", dim, " of ", to_string(x.type()),
                    ": its size is not 1");
    });
    x = restate_axis(x, axis, 1);
  }
  return dims.empty() ? x : squeeze(x, dims);
}
ATEN_OP(squeeze_unit_axes, "prims::squeeze(Tensor(a) a, int[] dimensions) -> Tensor(a)");

Value broadcast_in_dim(Value x, const Shape& shape, const Ints& dims) {
  if (std::ssize(dims) != x.rank() || wrap_axes(dims, std::ssize(shape)) != dims) {
    fail("cannot broadcast ", to_string(x.type()), ": it needs ascending places for all its axes");
  }
  Shape placed(shape.size(), 1);
  for (int64_t axis = 0; axis < x.rank(); ++axis) placed.at(dims[axis]) = x.size(axis);
  return broadcast_to(prims::reshape(x, placed), shape);
}
ATEN_OP(broadcast_in_dim,
        "prims::broadcast_in_dim(Tensor(a) a, SymInt[] shape, int[] broadcast_dimensions) -> "
        "Tensor(a)");

Value counted(Graph& graph, const Expr& length, const Expr& start, const Expr& step, DType dtype,
              bool /*requires_grad*/) {
  require_sizes(graph, {length});
  return to(prims::iota(graph, length) * step + start, dtype);
}
ATEN_OP(counted,
        "prims::iota(SymInt length, *, SymInt start, SymInt step, ScalarType dtype, Device device, "
        "bool requires_grad)");

}  // namespace
}  // namespace tensmith::ops
