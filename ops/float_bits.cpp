#include "ops/float_bits.h"

#include <cmath>

#include "ir/builder.h"
#include "ops/arithmetic.h"
#include "ops/complex.h"
#include "ops/creation.h"
#include "ops/formulas.h"
#include "ops/logic.h"
#include "ops/promotion.h"
#include "ops/registration.h"
#include "ops/shapes.h"

namespace tensmith::ops {
namespace {

struct FloatFormat {
  explicit FloatFormat(DType dtype)
      : fraction_bits(-std::ilogb(float_epsilon(dtype))),
        bias((int64_t{1} << (bit_width(dtype) - fraction_bits - 2)) - 1) {}

  int64_t fraction_bits, bias;
};

DType signed_word(DType dtype) {
  if (bit_width(dtype) == 16) return DType::i16;
  return bit_width(dtype) == 32 ? DType::i32 : DType::i64;
}

Value word_of(Value x) { return prims::bitcast(x, signed_word(x.dtype())); }
Value sign_of_word(Value word) { return word & lowest(word.dtype()); }

// For the exponent of a normal number.
Value power_of_two(Value exponent, DType dtype) {
  const FloatFormat format(dtype);
  const Value field = to(exponent, signed_word(dtype)) + format.bias;
  return prims::bitcast(field * (int64_t{1} << format.fraction_bits), dtype);
}

// `frexp` of a compute type, without a derivative.
Values split_float(Value x) {
  const FloatFormat format(x.dtype());
  constexpr int kLift = 64;  // makes any denormal normal
  const Value denormal = abs(x) < std::ldexp(1.0, static_cast<int>(1 - format.bias));
  const Value word = word_of(where(denormal, x * std::ldexp(1.0, kLift), x));
  const int64_t field_mask = (2 * format.bias + 1) << format.fraction_bits;
  const Value field = (word & field_mask) >> format.fraction_bits;
  const Value exponent = to(where(denormal, field - kLift, field) - (format.bias - 1), DType::i32);
  const Value fraction =
      prims::bitcast((word & ~field_mask) | (format.bias - 1) << format.fraction_bits, x.dtype());
  const Value ordinary = isfinite(x) & ne(x, 0);
  return {where(ordinary, fraction, x), where(ordinary, exponent, 0)};
}

// The first product is exact, so only the second can round.
Value scaled_by_power_of_two(Value x, Value exponent) {
  const int64_t bias = FloatFormat(x.dtype()).bias;
  const Values parts = split_float(x);
  const Value total =
      to(clamp(to(exponent, DType::i64), -4 * bias, 4 * bias), DType::i32) + parts[1];
  const Value first = clamp(total, 2 - bias, bias);
  const Value second = clamp(total - first, 1 - bias, bias);
  return parts[0] * power_of_two(first, x.dtype()) * power_of_two(second, x.dtype());
}

// Floats of one sign are in the order of their bits.
Value nextafter(Value x, Value toward) {
  const DType dtype = float_type(result_type({x, toward}));
  const Values both = broadcast_tensors({to(x, dtype), to(toward, dtype)});
  const Value from = both[0], goal = both[1];
  require_real(from, "find the float next to");
  const Value word = word_of(from);
  const Value next = where(eq(from, 0), sign_of_word(word_of(goal)) | 1,
                           where(eq(goal > from, from > 0), word + 1, word - 1));
  const Value result = where(isnan(from) | isnan(goal), not_a_number,
                             where(eq(from, goal), goal, prims::bitcast(next, dtype)));
  return with_derivative_of(where(eq(from, goal), 0, from), result);
}
ATEN_OP(nextafter, "nextafter(Tensor self, Tensor other)");

DERIVATIVE("copysign", [](const Application& at, const Tangents& tangents) -> Tangents {
  if (!tangents[0]) return {std::nullopt};
  return {only(tangents) * (sign(at.operands[0]) * sign(at.results[0]))};
});

}  // namespace

Value signbit(Value x) {
  require_real(x, "take the sign bit of");
  return is_float(x.dtype()) ? word_of(widen(x)) < 0 : x < 0;
}
ATEN_OP(signbit, "signbit(Tensor self)");

Value copysign(Value magnitude, const Operand& sign) {
  return real_function("copysign", magnitude, sign, [](Value x, Value y) {
    return prims::bitcast(word_of(abs(x)) | sign_of_word(word_of(y)), x.dtype());
  });
}
ATEN_OP(copysign, "copysign.Tensor(Tensor self, Tensor other)",
        "copysign.Scalar(Tensor self, Scalar other)");

Values frexp(Value x) {
  require_float(x, "take the exponent of");
  const Value wide = widen(x);
  const Values parts = split_float(detach(wide));
  const Value model = wide / pow(2.0, to(parts[1], wide.dtype()));
  return {to(with_derivative_of(model, parts[0]), x.dtype()), parts[1]};
}
ATEN_OP(frexp, "frexp.Tensor(Tensor self) -> (Tensor, Tensor)");

Value ldexp(Value x, Value exponent) {
  if (is_float(x.dtype()) && !is_inexact(exponent.dtype())) {
    return in_float(x, [&](Value wide) {
      return with_derivative_of(wide * pow(2.0, to(exponent, wide.dtype())),
                                scaled_by_power_of_two(detach(wide), exponent));
    });
  }
  if (!is_inexact(x.dtype()) || x.dtype() == default_float) return x * pow(2.0, exponent);
  return x * pow(full(x.graph(), {}, 2, x.dtype()), exponent);
}
ATEN_OP(ldexp, "ldexp.Tensor(Tensor self, Tensor other)");

}  // namespace tensmith::ops
