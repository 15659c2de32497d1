// The 16-bit floats, and the modifiers .ftz and .sat.
#pragma once

#include <bit>
#include <cmath>
#include <cstdint>
#include <limits>

#include "cuda/machine/decoder.h"

namespace tensmith::stand_in {

template <class T>
T flushed(T value) {
  return std::abs(value) < std::numeric_limits<T>::min() ? std::copysign(T{0}, value) : value;
}

// Of the low 16 bits.
inline float from_bf16(uint32_t bits) { return std::bit_cast<float>(bits << 16); }
inline float from_f16(uint32_t bits) {
  const uint32_t size = bits & 0x7fff;
  const uint32_t rebiased = (size << 13) + ((size >= 0x7c00 ? 255 - 31 : 127 - 15) << 23);
  const uint32_t subnormal = std::bit_cast<uint32_t>(float(int32_t(size)) * 0x1p-24F);
  return std::bit_cast<float>((size < 0x400 ? subnormal : rebiased) | (bits & 0x8000) << 16);
}

// .ftz affects f32 alone.
Register flush(Decoder& decoder, Register value, Type type);
Register saturate(Decoder& decoder, Register value, Type type);

}  // namespace tensmith::stand_in
