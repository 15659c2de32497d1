#include "ops/narrow.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "ir/builder.h"
#include "ir/element.h"
#include "ops/arithmetic.h"
#include "ops/creation.h"
#include "ops/logic.h"
#include "ops/promotion.h"
#include "ops/shapes.h"
#include "ops/views.h"

namespace tensmith::ops {
namespace {

// A sign bit, and below it a code that grows with the magnitude.
struct Minifloat {
  enum class Specials : uint8_t {
    none,
    nan_on_top,    // the code after the largest
    ieee,          // that code is infinity, and those above it are NaN
    nan_for_zero,  // NaN takes the place of -0
  };

  DType dtype;
  int sign_bit, fraction_bits, bias, largest_code;
  Specials specials;
};

const Minifloat* find_minifloat(DType dtype) {
  using enum Minifloat::Specials;
  static constexpr auto kFormats = std::to_array<Minifloat>({
      {DType::f8e4m3fn, 0x80, 3, 7, 0x7e, nan_on_top},
      {DType::f8e4m3fnuz, 0x80, 3, 8, 0x7f, nan_for_zero},
      {DType::f8e5m2, 0x80, 2, 15, 0x7b, ieee},
      {DType::f8e5m2fnuz, 0x80, 2, 16, 0x7f, nan_for_zero},
      {DType::f4e2m1, 0x8, 1, 1, 0x7, none},
  });
  const auto* found = std::ranges::find(kFormats, dtype, &Minifloat::dtype);
  return found == kFormats.end() ? nullptr : found;
}

Value decode_minifloat(Value bits, const Minifloat& format) {
  using enum Minifloat::Specials;
  const Value code = bits & (format.sign_bit - 1);
  const Value normal = prims::bitcast(
      code * (1 << (23 - format.fraction_bits)) + ((127 - format.bias) << 23), DType::f32);
  const Value denormal =
      to(code, DType::f32) * std::ldexp(1.0, 1 - format.bias - format.fraction_bits);
  Value size = where(code < (1 << format.fraction_bits), denormal, normal);
  if (format.specials == nan_for_zero) size = where(eq(bits, format.sign_bit), not_a_number, size);
  if (format.specials == nan_on_top || format.specials == ieee) {
    size = where(code > format.largest_code, not_a_number, size);
  }
  if (format.specials == ieee) size = where(eq(code, format.largest_code + 1), infinity, size);
  return where(ne(bits & format.sign_bit, 0), -size, size);
}

// x is f32 or f64, so that it is rounded only once.
Value encode_minifloat(Value x, const Minifloat& format, bool saturate) {
  using enum Minifloat::Specials;
  const bool is_double = x.dtype() == DType::f64;
  const DType word_type = is_double ? DType::i64 : DType::i32;
  const int64_t dropped = (is_double ? 52 : 23) - format.fraction_bits;
  const int64_t bias_difference = (is_double ? 1023 : 127) - format.bias;

  const Value size = abs(x);
  const Value word = prims::bitcast(size, word_type);
  const Value odd = (word >> dropped) & 1;
  const Value normal = ((word + odd + ((int64_t{1} << (dropped - 1)) - 1)) >> dropped) -
                       (bias_difference << format.fraction_bits);
  const Value denormal =
      to(round(size * std::ldexp(1.0, format.bias - 1 + format.fraction_bits)), word_type);
  const Value rounded = where(size < std::ldexp(1.0, 1 - format.bias), denormal, normal);

  // The code after the largest is what an overflow gives, in each format that has one.
  const bool clamps = saturate || format.specials == none;
  const Value code = minimum(rounded, format.largest_code + (clamps ? 0 : 1));
  Value negative = prims::bitcast(x, word_type) < 0;
  if (format.specials == nan_for_zero) negative = negative & ne(code, 0);
  const Value bits = where(negative, code | format.sign_bit, code);
  const bool has_signed_nan = format.specials == nan_on_top || format.specials == ieee;
  if (!has_signed_nan) return where(isnan(x), format.sign_bit, bits);
  return where(isnan(x), where(negative, 0xff, 0x7f), bits);
}

// An f8e8m0 is the exponent field of an f32, except that 0 stands for 2^-127 and 255 for NaN.
constexpr int kExponentUnit = 1 << 23;
constexpr int kLeastPower = kExponentUnit / 2;
constexpr int kNoPower = 255;

Value decode_power_of_two(Value bits) {
  const Value power = prims::bitcast(maximum(bits * kExponentUnit, kLeastPower), DType::f32);
  return where(eq(bits, kNoPower), not_a_number, power);
}

Value encode_power_of_two(Value x, const Narrowing& narrowing) {
  using enum Narrowing::Direction;
  const Value word = prims::bitcast(abs(x), DType::i32);
  Value code = word >> 23;
  if (narrowing.direction == up) {
    code = where(word <= kLeastPower, 0, (word + (kExponentUnit - 1)) >> 23);
  } else if (narrowing.direction == nearest) {
    code = where(word < kLeastPower * 3 / 2, 0, (word + kExponentUnit / 2) >> 23);
  }
  code =
      narrowing.saturate ? minimum(code, kNoPower - 1) : where(word < kLeastPower, kNoPower, code);
  return where(isnan(x), kNoPower, code);
}

}  // namespace

bool is_narrow_float(DType dtype) {
  return dtype == DType::f8e8m0 || find_minifloat(dtype) != nullptr;
}

Bounds integer_range(DType dtype) {
  switch (dtype) {
    case DType::u4:
      return {.low = 0, .high = 15};
    case DType::i4:
      return {.low = -8, .high = 7};
    case DType::u2:
      return {.low = 0, .high = 3};
    case DType::i2:
      return {.low = -2, .high = 1};
    default:
      return range_of(dtype);
  }
}

Value widen_narrow(Value x) {
  if (!is_narrow(x.dtype())) return x;
  const Value bits = prims::bitcast(x, DType::u8);
  if (x.dtype() == DType::f8e8m0) return decode_power_of_two(to(bits, DType::i32));
  if (const Minifloat* format = find_minifloat(x.dtype())) {
    return decode_minifloat(to(bits, DType::i32), *format);
  }
  const auto [low, high] = integer_range(x.dtype());
  const Value field = bits & (high - low);
  return low == 0 ? field : (to(field, DType::i8) ^ -low) + low;
}

Value cast(Value x, DType dtype, const Narrowing& narrowing) {
  if (x.dtype() == dtype) return x;
  x = widen_narrow(x);
  if (!is_narrow(dtype)) return to(x, dtype);
  if (dtype == DType::f8e8m0) {
    x = encode_power_of_two(to(x, DType::f32), narrowing);
  } else if (const Minifloat* format = find_minifloat(dtype)) {
    x = encode_minifloat(x.dtype() == DType::f64 ? x : to(x, DType::f32), *format,
                         narrowing.saturate);
  } else {
    const auto [low, high] = integer_range(dtype);
    x = to(is_float(x.dtype()) ? round(x) : x, DType::u8) & (high - low);
  }
  return prims::bitcast(to(x, DType::u8), dtype);
}

Value unpack_bits(Value bytes, int64_t bits) {
  if (bits == 8) return bytes;
  const Value shifts = to(prims::iota(bytes.graph(), 8 / bits) * bits, DType::u8);
  return flatten((unsqueeze(bytes, -1) >> shifts) & ((1 << bits) - 1), -2);
}

}  // namespace tensmith::ops
