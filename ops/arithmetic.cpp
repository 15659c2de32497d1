#include "ops/arithmetic.h"

#include <cmath>

#include "ir/builder.h"
#include "ir/error.h"
#include "ops/complex_functions.h"
#include "ops/creation.h"
#include "ops/derivatives.h"
#include "ops/logic.h"
#include "ops/promotion.h"
#include "ops/reductions.h"
#include "ops/registration.h"
#include "ops/shapes.h"
#include "ops/transcendental.h"

namespace tensmith::ops {
namespace {

using enum Promotion;
using OptionalOperand = std::optional<Operand>;

bool is_boolean(const std::vector<Operand>& operands) {
  return result_type(operands) == DType::boolean;
}

void require_numbers(const std::vector<Operand>& operands, std::string_view action) {
  if (is_boolean(operands)) fail("cannot ", action, " booleans: convert them to numbers");
}

// Next to 16-bit floats, PyTorch rounds a single number to their type, unless it is a factor or a
// divisor on the right. A small multiple of a half stays a number, which `pow` makes use of.
Operand rounded_beside(const Operand& x, const Operand& other) {
  constexpr double kExactInAll = 128;
  const DType dtype = result_type({x, other});
  if (!is_float(dtype) || compute_type(dtype) == dtype) return x;
  if (const Scalar* number = x.scalar(); number != nullptr && number->is_constant()) {
    const double value = number->number();
    if (std::abs(value) <= kExactInAll && std::trunc(2 * value) == 2 * value) return x;
  }
  return x.to_tensor(graph_of({x, other}), dtype);
}

template <auto function, class... Rest>
Value rounding_left(const Operand& a, const Operand& b, const Rest&... rest) {
  return function(rounded_beside(a, b), b, rest...);
}

template <auto function, class... Rest>
Value rounding_both(const Operand& a, const Operand& b, const Rest&... rest) {
  return function(rounded_beside(a, b), rounded_beside(b, a), rest...);
}

Value add_scaled(Prim prim, const Operand& a, const Operand& b, const Scalar& alpha) {
  if (alpha.equals(1)) return elementwise(common, prim, {a, b});
  return promoted(common, {a, b}, [&](const Values& v) {
    const Operand factor = rounded_beside(alpha, to(v[1], result_type({a, b})));
    return elementwise(common, prim, {v[0], v[1] * factor});
  });
}

// Where truncation and rounding down give different quotients.
Value rounds_up(Value truncated_rest, Value divisor) {
  return ne(truncated_rest, 0) & ne(truncated_rest < 0, divisor < 0);
}

// Python's: a - fmod(a, b) is a multiple of b, so a rounded quotient cannot cross an integer.
Value floor_divide_floats(Value a, Value b) {
  Value rest = fmod(a, b);
  Value quotient = (a - rest) / b;
  quotient = where(rounds_up(rest, b), quotient - 1, quotient);
  Value whole = floor(quotient);
  whole = where(quotient - whole > 0.5, whole + 1, whole);
  Value signed_zero = a / b * 0;
  return where(eq(b, 0), a / b, where(eq(quotient, 0), signed_zero, whole));
}

Value power_by_squaring(Value base, int64_t exponent) {
  if (exponent == 0) return full_like(base, 1);
  if (exponent == 1) return base;
  Value even = power_by_squaring(base * base, exponent / 2);
  return exponent % 2 == 0 ? even : even * base;
}

// A negative exponent gives 0, unless the base is 1 or -1.
Value power_of_integers(Value base, Value exponent) {
  Value result = full_like(base, 1);
  Value factor = base;
  for (int bit = 0; bit < bit_width(base.dtype()); ++bit) {
    result = where(ne(exponent & (uint64_t{1} << bit), 0), result * factor, result);
    factor = factor * factor;
  }
  return where((exponent < 0) & ne(abs(base), 1), 0, result);
}

OptionalValue power_without_logarithm(Value base, const Scalar& exponent) {
  if (!exponent.is_constant()) return {};
  if (!is_inexact(base.dtype())) {
    if (exponent.number() < 0) fail("cannot raise integers to a negative power");
    return power_by_squaring(base, exponent.integer().constant());
  }
  if (exponent.equals(0.5)) return sqrt(base);
  if (exponent.equals(-0.5)) return rsqrt(base);
  for (int whole = -2; whole <= 4; ++whole) {
    if (!exponent.equals(whole)) continue;
    Value power = power_by_squaring(base, std::abs(whole));
    if (whole >= 0) return power;
    // At 0, the derivative of the square would meet an infinite one.
    Value inverse = 1 / base;
    return whole == -1 ? inverse : with_derivative_of(inverse * inverse, 1 / power);
  }
  return {};
}

Value bounded(Value x, const OptionalOperand& low, const OptionalOperand& high) {
  if (low && high) {
    return promoted(common, {x, *low, *high},
                    [](const Values& v) { return minimum(maximum(v[0], v[1]), v[2]); });
  }
  if (low) return maximum(x, *low);
  if (high) return minimum(x, *high);
  fail("cannot clamp without a bound: give a minimum or a maximum");
}

Value to_whole(Prim prim, Value x) {
  return is_inexact(x.dtype()) ? elementwise(common, prim, {x}) : x;
}

Value divide(const Operand& a, const Operand& b, const std::optional<std::string>& rounding) {
  if (!rounding) return true_divide(a, b);
  if (*rounding == "trunc") return trunc_divide(a, b);
  if (*rounding == "floor") return floor_divide(a, b);
  fail("expected the rounding mode 'trunc' or 'floor', but got '", *rounding, "'");
}
ATEN_OP(rounding_left<divide, std::optional<std::string>>,
        "div.Tensor_mode(Tensor self, Tensor other, *, str? rounding_mode)",
        "div.Scalar_mode(Tensor self, Scalar other, *, str? rounding_mode)",
        "divide.Tensor_mode(Tensor self, Tensor other, *, str? rounding_mode)",
        "divide.Scalar_mode(Tensor self, Scalar other, *, str? rounding_mode)");

Value addcmul(Value x, Value a, Value b, const Scalar& value) {
  return promoted(common, {x, a, b}, [&](const Values& v) { return v[0] + value * v[1] * v[2]; });
}
ATEN_OP(addcmul, "addcmul(Tensor self, Tensor tensor1, Tensor tensor2, *, Scalar value=1)");

Value addcdiv(Value x, Value a, Value b, const Scalar& value) {
  return promoted(to_float, {x, a, b}, [&](const Values& v) { return v[0] + value * v[1] / v[2]; });
}
ATEN_OP(addcdiv, "addcdiv(Tensor self, Tensor tensor1, Tensor tensor2, *, Scalar value=1)");

Value float_power(const Operand& base, const Operand& exponent) {
  const auto is_real = [](const Operand& x) {
    return !is_complex(x.tensor() != nullptr ? x.tensor()->dtype() : x.scalar()->dtype());
  };
  const DType wide = is_real(base) && is_real(exponent) ? DType::f64 : DType::c128;
  const auto widened = [&](const Operand& x) {
    return x.tensor() != nullptr ? to(*x.tensor(), wide) : x;
  };
  return pow(widened(base), widened(exponent));
}
ATEN_OP(float_power, "float_power.Tensor_Tensor(Tensor self, Tensor exponent)",
        "float_power.Tensor_Scalar(Tensor self, Scalar exponent)",
        "float_power.Scalar(Scalar self, Tensor exponent)");

// Prefers a number to NaN.
template <Prim prim>
Value extreme_number(Value a, Value b) {
  return promoted(common, {a, b}, [](const Values& v) {
    return where(isnan(v[1]), v[0],
                 elementwise(common, prim, {where(isnan(v[0]), v[1], v[0]), v[1]}));
  });
}
ATEN_OP(extreme_number<Prim::maximum>, "fmax(Tensor self, Tensor other)");
ATEN_OP(extreme_number<Prim::minimum>, "fmin(Tensor self, Tensor other)");

Value heaviside(Value x, Value at_zero) {
  require_same_dtype(x, at_zero, "take a step function of");
  return where(eq(x, 0), at_zero, to(x > 0, x.dtype()));
}
ATEN_OP(heaviside, "heaviside(Tensor self, Tensor values)");

// Euclid's algorithm, on all elements at once.
Value gcd(Value a, Value b) {
  return promoted(common, {a, b}, [](const Values& v) {
    if (!is_integer(v[0].dtype())) {
      fail("cannot find common divisors of ", to_string(v[0].type()), ": they need integers");
    }
    return prims::while_loop(
        broadcast_tensors({abs(v[0]), abs(v[1])}),
        [](const Values& pair) { return any(ne(pair[0], 0)); },
        [](const Values& pair) {
          return Values{fmod(pair[1], pair[0]), where(eq(pair[0], 0), pair[1], pair[0])};
        })[1];
  });
}
ATEN_OP(gcd, "gcd(Tensor self, Tensor other)");
ATEN_OP(
    [](Value a, Value b) {
      return promoted(common, {a, b}, [](const Values& v) {
        return abs(trunc_divide(v[0], gcd(v[0], v[1])) * v[1]);
      });
    },
    "lcm(Tensor self, Tensor other)");

// The divisions are in double precision, where none becomes a product with a rounded reciprocal.
Value round_to_decimals(Value x, int64_t decimals) {
  if (decimals == 0) return round(x);
  require_float(x, "round to decimals");
  return in_float(x, [&](Value x) {
    const Value power = Scalar(std::pow(10.0, std::abs(static_cast<double>(decimals))))
                            .to_tensor(x.graph(), x.dtype());
    const auto divided = [&](Value y) { return to(to(y, DType::f64) / power, x.dtype()); };
    return detach(decimals > 0 ? divided(round(x * power)) : round(divided(x)) * power);
  });
}
ATEN_OP(round_to_decimals, "round.decimals(Tensor self, *, int decimals)",
        "special_round(Tensor self, *, int decimals=0)");

}  // namespace

Value add(const Operand& a, const Operand& b, const Scalar& alpha) {
  if (!is_boolean({a, b})) return add_scaled(Prim::add, a, b, alpha);
  return bitwise_or(a, alpha.equals(0) ? bitwise_and(b, false) : b);
}
ATEN_OP(rounding_both<add, Scalar>, "add.Tensor(Tensor self, Tensor other, *, Scalar alpha=1)",
        "add.Scalar(Tensor self, Scalar other, Scalar alpha=1)");

Value sub(const Operand& a, const Operand& b, const Scalar& alpha) {
  require_numbers({a, b}, "subtract");
  return add_scaled(Prim::sub, a, b, alpha);
}
ATEN_OP(rounding_both<sub, Scalar>, "sub.Tensor(Tensor self, Tensor other, *, Scalar alpha=1)",
        "sub.Scalar(Tensor self, Scalar other, Scalar alpha=1)",
        "subtract.Tensor(Tensor self, Tensor other, *, Scalar alpha=1)",
        "subtract.Scalar(Tensor self, Scalar other, Scalar alpha=1)");
ATEN_OP([](const Operand& a, const Operand& b,
           const Scalar& alpha) { return rounding_both<sub>(b, a, alpha); },
        "rsub.Tensor(Tensor self, Tensor other, *, Scalar alpha=1)",
        "rsub.Scalar(Tensor self, Scalar other, Scalar alpha=1)");

Value mul(const Operand& a, const Operand& b) {
  return elementwise(common, is_boolean({a, b}) ? Prim::bitwise_and : Prim::mul, {a, b});
}
ATEN_OP(rounding_left<mul>, "mul.Tensor(Tensor self, Tensor other)",
        "mul.Scalar(Tensor self, Scalar other)", "multiply.Tensor(Tensor self, Tensor other)",
        "multiply.Scalar(Tensor self, Scalar other)");

Value true_divide(const Operand& a, const Operand& b) {
  return elementwise(to_float, Prim::div, {a, b});
}
ATEN_OP(rounding_left<true_divide>, "div.Tensor(Tensor self, Tensor other)",
        "div.Scalar(Tensor self, Scalar other)", "divide.Tensor(Tensor self, Tensor other)",
        "divide.Scalar(Tensor self, Scalar other)", "true_divide.Tensor(Tensor self, Tensor other)",
        "true_divide.Scalar(Tensor self, Scalar other)");

Value trunc_divide(const Operand& a, const Operand& b) {
  require_numbers({a, b}, "divide");
  return trunc(elementwise(common, Prim::div, {a, b}));
}

Value floor_divide(const Operand& a, const Operand& b) {
  return promoted(common, {a, b}, [](const Values& v) {
    if (is_float(v[0].dtype())) return detach(floor_divide_floats(v[0], v[1]));
    return trunc_divide(v[0], v[1]) - rounds_up(fmod(v[0], v[1]), v[1]);
  });
}
ATEN_OP(rounding_left<floor_divide>, "floor_divide(Tensor self, Tensor other)",
        "floor_divide.Scalar(Tensor self, Scalar other)");

Value fmod(const Operand& a, const Operand& b) {
  require_numbers({a, b}, "divide");
  return elementwise(common, Prim::fmod, {a, b});
}
ATEN_OP(rounding_both<fmod>, "fmod.Tensor(Tensor self, Tensor other)",
        "fmod.Scalar(Tensor self, Scalar other)");

Value remainder(const Operand& a, const Operand& b) {
  return promoted(common, {a, b}, [](const Values& v) {
    Value rest = fmod(v[0], v[1]);
    return where(rounds_up(rest, v[1]), rest + v[1], rest);
  });
}
ATEN_OP(rounding_both<remainder>, "remainder.Tensor(Tensor self, Tensor other)",
        "remainder.Scalar(Tensor self, Scalar other)",
        "remainder.Scalar_Tensor(Scalar self, Tensor other)");

Value pow(const Operand& base, const Operand& exponent) {
  require_numbers({base, exponent}, "take a power of");
  return promoted(common, {base, exponent}, [&](const Values& v) {
    if (const Scalar* number = exponent.scalar()) {
      if (OptionalValue power = power_without_logarithm(v[0], *number)) return *power;
    }
    if (is_complex(v[0].dtype())) return complex_pow(v[0], v[1]);
    if (!is_float(v[0].dtype())) return power_of_integers(v[0], v[1]);
    return prims::apply(Prim::pow, broadcast_tensors(v));
  });
}
ATEN_OP(rounding_both<pow>, "pow.Tensor_Tensor(Tensor self, Tensor exponent)",
        "pow.Tensor_Scalar(Tensor self, Scalar exponent)",
        "pow.Scalar(Scalar self, Tensor exponent)");

Value maximum(const Operand& a, const Operand& b) {
  return elementwise(common, Prim::maximum, {a, b});
}
ATEN_OP(maximum, "maximum(Tensor self, Tensor other)", "max.other(Tensor self, Tensor other)");

Value minimum(const Operand& a, const Operand& b) {
  return elementwise(common, Prim::minimum, {a, b});
}
ATEN_OP(minimum, "minimum(Tensor self, Tensor other)", "min.other(Tensor self, Tensor other)");

Value clamp_strictly(Value x, const OptionalOperand& low, const OptionalOperand& high) {
  const Value y = bounded(x, low, high);
  Value model = to(x, y.dtype());
  const auto bound = [&](const Operand& limit) { return limit.to_tensor(x.graph(), y.dtype()); };
  if (low) model = where(y > bound(*low), model, bound(*low));
  if (high) model = where(y < bound(*high), model, bound(*high));
  return with_derivative_of(model, y);
}

// A tensor bound shares the derivative with an equal input, unless both bounds are equal.
Value clamp(Value x, const OptionalOperand& low, const OptionalOperand& high) {
  const auto is_tensor = [](const OptionalOperand& bound) { return bound && bound->tensor(); };
  if (!is_tensor(low) && !is_tensor(high)) return clamp_strictly(x, low, high);
  const Value y = bounded(x, low, high);
  if (!low || !high) return y;
  const Value pinned = where(x < *low, *low, where(x > *high, *high, x));
  return with_derivative_of(where(eq(*low, *high), to(pinned, y.dtype()), y), y);
}
ATEN_OP([](Value x, const Operand& low) { return clamp(x, low, {}); },
        "clamp_min(Tensor self, Scalar min)", "clamp_min.Tensor(Tensor self, Tensor min)");
ATEN_OP([](Value x, const Operand& high) { return clamp(x, {}, high); },
        "clamp_max(Tensor self, Scalar max)", "clamp_max.Tensor(Tensor self, Tensor max)");
ATEN_OP(clamp, "clamp(Tensor self, Scalar? min=None, Scalar? max=None)",
        "clamp.Tensor(Tensor self, Tensor? min=None, Tensor? max=None)",
        "clip(Tensor self, Scalar? min=None, Scalar? max=None)",
        "clip.Tensor(Tensor self, Tensor? min=None, Tensor? max=None)");

// Starts from the nearer end, so that the weights 0 and 1 are exact.
Value lerp(Value start, Value end, const Operand& weight) {
  return promoted(to_float, {start, end, weight}, [](const Values& v) {
    Value near_start = abs(v[2]) < 0.5;
    return where(near_start, v[0], v[1]) + where(near_start, v[2], v[2] - 1) * (v[1] - v[0]);
  });
}
ATEN_OP(lerp, "lerp.Scalar(Tensor self, Tensor end, Scalar weight)",
        "lerp.Tensor(Tensor self, Tensor end, Tensor weight)");

Value neg(Value x) {
  require_numbers({x}, "negate");
  return elementwise(common, Prim::neg, {x});
}
ATEN_OP(neg, "neg(Tensor self)", "negative(Tensor self)");

Value abs(Value x) {
  if (is_complex(x.dtype())) return complex_abs(x);
  return is_boolean({x}) ? x : elementwise(common, Prim::abs, {x});
}
ATEN_OP(abs, "abs(Tensor self)", "absolute(Tensor self)");

Value sign(Value x) {
  if (is_complex(x.dtype())) fail("cannot take the sign of ", to_string(x.type()), ": use sgn");
  return is_boolean({x}) ? x : to(x > 0, x.dtype()) - (x < 0);
}
ATEN_OP(sign, "sign(Tensor self)");

Value sgn(Value x) { return is_complex(x.dtype()) ? complex_sign(x) : sign(x); }
ATEN_OP(sgn, "sgn(Tensor self)");

Value square(Value x) { return pow(x, 2); }
ATEN_OP(square, "square(Tensor self)");

Value reciprocal(Value x) { return 1 / x; }
ATEN_OP(reciprocal, "reciprocal(Tensor self)");

Value floor(Value x) { return to_whole(Prim::floor, x); }
ATEN_OP(floor, "floor(Tensor self)");

Value ceil(Value x) { return to_whole(Prim::ceil, x); }
ATEN_OP(ceil, "ceil(Tensor self)");

Value round(Value x) { return to_whole(Prim::round, x); }
ATEN_OP(round, "round(Tensor self)");

Value trunc(Value x) { return to_whole(Prim::trunc, x); }
ATEN_OP(trunc, "trunc(Tensor self)", "fix(Tensor self)");
ATEN_OP([](Value x) { return x - trunc(x); }, "frac(Tensor self)");

}  // namespace tensmith::ops
