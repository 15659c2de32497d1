#include "codegen/cpu/bodies/elementwise.h"

#include <mlir/Dialect/Arith/IR/Arith.h>
#include <mlir/Dialect/Math/IR/Math.h>

#include "codegen/cpu/bodies/vector_math.h"
#include "ir/error.h"

namespace tensmith::cpu {
namespace {

namespace arith = mlir::arith;
namespace math = mlir::math;

template <class Op>
Val unary(Val x) {
  return x.builder->make<Op>(x.value);
}

Val less(Val a, Val b, DType dtype) {
  return is_float(dtype) || is_signed(dtype) ? a < b : unsigned_less(a, b);
}

bool is_number(Val x) {
  auto constant = x.value.getDefiningOp<arith::ConstantOp>();
  const auto real = constant ? mlir::dyn_cast<mlir::FloatAttr>(constant.getValue()) : nullptr;
  return real && !real.getValue().isNaN();
}

// The first select is one instruction on most targets, and passes on a NaN in `b`.
Val extreme(Val a, Val b, DType dtype, bool largest) {
  if (is_number(b)) std::swap(a, b);
  const Val winner = select(largest ? less(b, a, dtype) : less(a, b, dtype), a, b);
  return is_float(dtype) && !is_number(a) ? select(a != a, a, winner) : winner;
}

// Neither a divisor of 0, nor the lowest value over -1, reaches the instruction.
Val divide_integers(Val a, Val b, DType dtype, bool quotient) {
  const Val zero = a.bits(0);
  const Val undefined = b == zero;
  if (!is_signed(dtype)) {
    const Val safe = select(undefined, b.bits(1), b);
    return quotient ? select(undefined, zero, binary<arith::DivUIOp>(a, safe))
                    : binary<arith::RemUIOp>(a, safe);
  }
  const Val negates = b == b.bits(-1);
  const Val safe = select(undefined | negates, b.bits(1), b);
  if (!quotient) return binary<arith::RemSIOp>(a, safe);
  return select(undefined, zero, select(negates, -a, a / safe));
}

// The instructions are undefined from the width on.
Val shift(Val a, Val amount, DType dtype, bool left) {
  const Val most = amount.bits(bit_width(dtype) - 1);
  const Val too_far = unsigned_less(most, amount);
  const Val safe = select(too_far, most, amount);
  if (!left && is_signed(dtype)) return binary<arith::ShRSIOp>(a, safe);
  return select(too_far, a.bits(0),
                left ? binary<arith::ShLIOp>(a, safe) : binary<arith::ShRUIOp>(a, safe));
}

Val absolute(Val x, DType dtype) {
  if (is_float(dtype)) return unary<math::AbsFOp>(x);
  return is_signed(dtype) ? select(x < x.bits(0), -x, x) : x;
}

}  // namespace

Val apply(Prim prim, DType dtype, const Vals& operands) {
  const Val x = operands[0];
  const Val y = operands.back();
  const bool logical = dtype == DType::boolean;
  // clang-format off
  switch (prim) {
    case Prim::neg:         return -x;
    case Prim::abs:         return absolute(x, dtype);
    case Prim::floor:       return unary<math::FloorOp>(x);
    case Prim::ceil:        return unary<math::CeilOp>(x);
    case Prim::round:       return unary<math::RoundEvenOp>(x);
    case Prim::trunc:       return unary<math::TruncOp>(x);
    case Prim::sqrt:        return unary<math::SqrtOp>(x);
    case Prim::exp:         return exp(x);
    case Prim::expm1:       return expm1(x);
    case Prim::log:         return log(x);
    case Prim::log1p:       return log1p(x);
    case Prim::sin:         return sin(x);
    case Prim::cos:         return cos(x);
    case Prim::tanh:        return tanh(x);
    case Prim::erf:         return erf(x);
    case Prim::bitwise_not: return ~x;
    case Prim::add:         return logical ? x | y : x + y;
    case Prim::sub:         return x - y;
    case Prim::mul:         return x * y;
    case Prim::div:         return is_float(dtype) ? x / y : divide_integers(x, y, dtype, true);
    case Prim::fmod:        return is_float(dtype) ? fmod(x, y) : divide_integers(x, y, dtype, false);
    case Prim::pow:         return pow(x, y);
    case Prim::maximum:     return extreme(x, y, dtype, true);
    case Prim::minimum:     return extreme(x, y, dtype, false);
    case Prim::bitwise_and: return x & y;
    case Prim::bitwise_or:  return x | y;
    case Prim::bitwise_xor: return x ^ y;
    case Prim::shift_left:  return shift(x, y, dtype, true);
    case Prim::shift_right: return shift(x, y, dtype, false);
    case Prim::eq:          return x == y;
    case Prim::ne:          return x != y;
    case Prim::lt:          return less(x, y, dtype);
    case Prim::le:          return is_float(dtype) ? x <= y : ~less(y, x, dtype);
    case Prim::where:       return select(x, operands[1], y);
    default:                bug(name_of(prim), " is not elementwise");
  }
  // clang-format on
}

}  // namespace tensmith::cpu
