// The polynomials are minimax fits over the ranges stated, lowest order first.
#include "codegen/cpu/bodies/vector_math.h"

#include <mlir/Dialect/Arith/IR/Arith.h>
#include <mlir/Dialect/Math/IR/Math.h>
#include <mlir/Dialect/Vector/IR/VectorOps.h>

#include <limits>
#include <numbers>
#include <ranges>

namespace tensmith::cpu {
namespace {

namespace arith = mlir::arith;
using Coefficients = std::initializer_list<double>;

constexpr double kInfinity = std::numeric_limits<double>::infinity();
// The high parts are short enough that their products with a whole number are exact.
constexpr double kLn2High = 0x1.63p-1;
constexpr double kLn2Low = std::numbers::ln2 - kLn2High;
constexpr double kPiHigh = 0x1.921fb544p+1;
constexpr double kPiLow = 0x1.0b4611a626331p-33;
constexpr int kMantissaBits = 23;
constexpr int kExponentBias = 127;

bool is_double(Val x) { return x.element_type().isF64(); }
Val as_bits(Val x) { return bit_cast(x, x.builder->ops().getIntegerType(is_double(x) ? 64 : 32)); }
Val magnitude(Val x) { return x.builder->make<mlir::math::AbsFOp>(x.value); }
Val shift_signed(Val x, int bits) { return binary<arith::ShRSIOp>(x, x.bits(bits)); }
Val scale_add(Val a, double scale, Val b) { return multiply_add(a, a.constant(scale), b); }
Val at_most(Val x, double high) { return select(x.constant(high) < x, x.constant(high), x); }

Val at_least(Val x, double low) { return select(x < x.constant(low), x.constant(low), x); }

Val polynomial(Val x, Coefficients coefficients) {
  Val sum;
  for (const double term : std::views::reverse(coefficients)) {
    sum = sum ? multiply_add(sum, x, x.constant(term)) : x.constant(term);
  }
  return sum;
}

Val call_libm(const std::string& double_name, Vals operands) {
  Builder& b = *operands[0].builder;
  const std::string name = is_double(operands[0]) ? double_name : double_name + "f";
  match_lanes(operands.front(), operands.back());
  Val result = operands[0];
  if (result.lanes() == 0) return b.call(name, operands);
  for (int64_t lane = 0; lane < result.lanes(); ++lane) {
    Vals scalars;
    for (const Val& operand : operands) {
      scalars.push_back(b.make<mlir::vector::ExtractOp>(operand.value, lane));
    }
    result = b.make<mlir::vector::InsertOp>(b.call(name, scalars).value, result.value, lane);
  }
  return result;
}

// x = n ln 2 + rest, with |rest| <= 0.3467. The low bits of `power` are n plus the bias.
struct Logarithmic {
  Val power;
  Val rest;
};

Logarithmic split_by_ln2(Val x, int bias) {
  const Val shifter = x.constant(0x1.8p23 + bias);  // adding it rounds to a whole number
  const Val shifted = scale_add(x, std::numbers::log2e, shifter);
  const Val whole = shifted - shifter;
  return {as_bits(shifted), scale_add(whole, -kLn2Low, scale_add(whole, -kLn2High, x))};
}

// The power of two whose exponent field is the low bits.
Val with_exponent(Val bits) {
  return bit_cast(bits << kMantissaBits, bits.builder->ops().getF32Type());
}

// sin(x + quarter_turns * pi / 2), for 0 or 1 quarter turns. Float64 keeps the reduction exact.
Val sine(Val x, int quarter_turns, const char* name) {
  if (is_double(x)) return call_libm(name, {x});
  Builder& b = *x.builder;
  const Val wide = cast<arith::ExtFOp>(x, b.ops().getF64Type());
  const Val shifter = wide.constant(0x1.8p52);
  const Val offset = wide.constant(quarter_turns / 2.0);
  const Val shifted = scale_add(wide, std::numbers::inv_pi, offset) + shifter;
  const Val turns = shifted - shifter - offset;
  const Val r = scale_add(turns, -kPiLow, scale_add(turns, -kPiHigh, wide));
  const Val series = r * polynomial(r * r, {1, -1.0 / 6, 1.0 / 120, -1.0 / 5040, 1.0 / 362880,
                                            -1.0 / 39916800, 1.0 / 6227020800});
  const Val flipped = bit_cast(as_bits(series) ^ (as_bits(shifted) << 63), wide.element_type());
  const Val near = cast<arith::TruncFOp>(flipped, x.element_type());
  const Val far = x.constant(1e6) < magnitude(x);
  return b.choose(any_lane(far), [&] { return Vals{select(far, call_libm(name, {x}), near)}; },
                  {near})[0];
}

// An odd function that is x P(x^2) / Q(x^2) up to `limit`, and rounds to 1 from there.
Val saturating(Val x, double limit, Coefficients p, Coefficients q) {
  const Val size = magnitude(x);
  const Val square = x * x;
  const Val ratio = at_most(size * polynomial(square, p) / polynomial(square, q), 1);
  return binary<mlir::math::CopySignOp>(select(x.constant(limit) <= size, x.constant(1), ratio), x);
}

}  // namespace

Val exp(Val x) {
  if (is_double(x)) return call_libm("exp", {x});
  // Two factors reach both denormals and infinity. At the lower limit they are zeros, so a masked
  // score does not underflow, which is slow on some processors.
  const auto [exponents, r] = split_by_ln2(at_least(at_most(x, 89), -176), 2 * kExponentBias);
  const Val series =
      polynomial(r, {1, 1, 0.5, 0.166665778, 0.0416668542, 0.00836316217, 0.00139012828});
  const Val half = exponents >> 1;
  return series * with_exponent(half) * with_exponent(exponents - half);
}

Val expm1(Val x) {
  if (is_double(x)) return call_libm("expm1", {x});
  const auto [exponent, r] = split_by_ln2(at_least(at_most(x, 89), -20), kExponentBias - 1);
  const Val series = multiply_add(
      r * r,
      polynomial(r, {0.5, 0.166666672, 0.0416664667, 0.00833336078, 0.001393363, 0.000198578113}),
      r);
  const Val half_scale = with_exponent(exponent);
  const Val half = multiply_add(half_scale, series, half_scale - x.constant(0.5));
  return select(magnitude(x) < x.constant(0x1p-25), x, half + half);
}

Val log(Val x) {
  if (is_double(x)) return call_libm("log", {x});
  const Val denormal = x < x.constant(0x1p-126);
  const Val bits = as_bits(select(denormal, x * x.constant(0x1p23), x));
  // x = 2^exponent * (1 + f), with 1 + f between the square roots of 1/2 and of 2.
  const Val exponent =
      shift_signed(bits - as_bits(x.constant(std::numbers::sqrt2 / 2)), kMantissaBits);
  const Val f = bit_cast(bits - (exponent << kMantissaBits), x.element_type()) - x.constant(1);
  const Val power = cast<arith::SIToFPOp>(
      select(denormal, exponent - bits.bits(kMantissaBits), exponent), x.element_type());
  const Val series =
      polynomial(f, {-0.49999997, 0.333333254, -0.250007808, 0.20001632, -0.166270643, 0.141962379,
                     -0.131144583, 0.127767682, -0.077760011});
  const Val result =
      scale_add(power, kLn2High, f + multiply_add(f * f, series, power * x.constant(kLn2Low)));
  const Val undefined = select(x == x.constant(0), x.constant(-kInfinity),
                               x.constant(std::numeric_limits<double>::quiet_NaN()));
  return select(x <= x.constant(0), undefined, select(x < x.constant(kInfinity), result, x));
}

Val log1p(Val x) {
  if (is_double(x)) return call_libm("log1p", {x});
  const Val one = x.constant(1);
  const Val sum = x + one;
  const Val lost = (x - (sum - one)) / sum;  // to first order, what rounding the sum cost
  return select(sum == one, x, log(sum) + select(lost == lost, lost, x.constant(0)));
}

Val sin(Val x) { return sine(x, 0, "sin"); }
Val cos(Val x) { return sine(x, 1, "cos"); }

Val tanh(Val x) {
  if (is_double(x)) return call_libm("tanh", {x});
  return saturating(x, 9.02, {1, 0.133797199, 0.00349403708, 2.05835186e-05, 1.331912e-08},
                    {1, 0.467130363, 0.0258710831, 0.000328309659, 7.7620399e-07});
}

Val erf(Val x) {
  if (is_double(x)) return call_libm("erf", {x});
  return saturating(
      x, 3.84,
      {1.12837911, 0.187560111, 0.0524445958, 0.0036617897, 0.000285825867, 2.11674615e-06},
      {1, 0.49955371, 0.112998039, 0.014760579, 0.00114332151, 3.88266708e-05});
}

Val pow(Val x, Val y) { return call_libm("pow", {x, y}); }
Val fmod(Val x, Val y) { return call_libm("fmod", {x, y}); }

}  // namespace tensmith::cpu
