#include "runtime/float_conversion.h"

#include "runtime/tensmith_model.h"

namespace tensmith::runtime {
namespace {

constexpr uint32_t sign_bit = 0x8000'0000;
constexpr uint32_t infinity = 0x7f80'0000;
constexpr uint32_t half_infinity = 0x7c00;
constexpr uint32_t half_rebias = (127 - 15) << 23;
constexpr uint32_t least_normal_half = half_rebias + (1 << 23);

// All numbers below are the bits of an f32, unless their type says otherwise.
uint32_t bits_of(float number) { return __builtin_bit_cast(uint32_t, number); }

uint32_t shift_rounding(uint32_t bits, uint32_t places) {
  return (bits + (1U << (places - 1)) - 1 + (bits >> places & 1)) >> places;
}

uint32_t from_half(uint16_t half) {
  const uint32_t sign = (half & 0x8000U) << 16;
  const uint32_t rest = half & 0x7fffU;
  if (rest >= half_infinity) return sign | infinity | rest << 13;
  if (rest >= 0x400) return sign | ((rest << 13) + half_rebias);
  return sign | bits_of(static_cast<float>(rest) * 0x1p-24F);
}

uint16_t to_half(uint32_t bits, bool& fits) {
  const uint32_t rest = bits & ~sign_bit;
  uint32_t half = 0;
  if (rest >= infinity) {
    half = rest > infinity ? half_infinity | 0x200 : half_infinity;
  } else if (rest >= least_normal_half) {
    half = shift_rounding(rest - half_rebias, 13);
    fits &= half < half_infinity;
  } else if (const uint32_t places = 126 - (rest >> 23); places <= 24) {
    half = shift_rounding((rest & 0x7f'ffff) | 0x80'0000, places);
  }
  return static_cast<uint16_t>((bits & sign_bit) >> 16 | half);
}

uint16_t to_bfloat(uint32_t bits, bool& fits) {
  const uint32_t rest = bits & ~sign_bit;
  if (rest > infinity) return static_cast<uint16_t>(bits >> 16 | 0x40);
  fits &= rest == infinity || shift_rounding(rest, 16) < infinity >> 16;
  return static_cast<uint16_t>(shift_rounding(bits, 16));
}

uint32_t from_double(double number, bool& fits) {
  const auto single = static_cast<float>(number);
  fits &= !__builtin_isinf(single) || __builtin_isinf(number);
  return bits_of(single);
}

uint32_t load(int64_t dtype, const void* from, int64_t i, bool& fits) {
  if (dtype == TENSMITH_BF16) return uint32_t{static_cast<const uint16_t*>(from)[i]} << 16;
  if (dtype == TENSMITH_F16) return from_half(static_cast<const uint16_t*>(from)[i]);
  if (dtype == TENSMITH_F32) return static_cast<const uint32_t*>(from)[i];
  return from_double(static_cast<const double*>(from)[i], fits);
}

}  // namespace

bool is_convertible(int64_t dtype) { return dtype >= TENSMITH_F16 && dtype <= TENSMITH_F64; }

bool convert_floats(int64_t from_dtype, const void* from, int64_t to_dtype, void* to,
                    int64_t count) {
  bool fits = true;
  if (from_dtype == TENSMITH_BF16 && to_dtype == TENSMITH_F32) {  // the usual case, in vectors
    for (int64_t i = 0; i < count; ++i) {
      static_cast<uint32_t*>(to)[i] = load(TENSMITH_BF16, from, i, fits);
    }
    return true;
  }
  for (int64_t i = 0; i < count; ++i) {
    const uint32_t bits = load(from_dtype, from, i, fits);
    if (to_dtype == TENSMITH_F32) {
      static_cast<uint32_t*>(to)[i] = bits;
    } else if (to_dtype == TENSMITH_F64) {
      static_cast<double*>(to)[i] = __builtin_bit_cast(float, bits);
    } else {
      static_cast<uint16_t*>(to)[i] =
          to_dtype == TENSMITH_F16 ? to_half(bits, fits) : to_bfloat(bits, fits);
    }
  }
  return fits;
}

}  // namespace tensmith::runtime
