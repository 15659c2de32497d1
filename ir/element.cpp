#include "ir/element.h"

#include <algorithm>
#include <cmath>
#include <limits>

namespace tensmith {
namespace {

// Rounds to a binary format with that many significand bits, whose largest exponent is given.
double round_to_format(float value, int bits, int max_exponent) {
  if (!std::isfinite(value) || value == 0) return value;
  int step = std::max(std::ilogb(value), 1 - max_exponent) - (bits - 1);
  double rounded = std::ldexp(std::nearbyint(std::ldexp(double{value}, -step)), step);
  if (std::abs(rounded) < std::ldexp(2.0, max_exponent)) return rounded;
  return std::copysign(std::numeric_limits<double>::infinity(), rounded);
}

template <class Number>
double to_float(Number value, DType dtype) {
  if (dtype == DType::f64) return static_cast<double>(value);
  auto single = static_cast<float>(value);
  if (dtype == DType::f16) return round_to_format(single, 11, 15);
  if (dtype == DType::bf16) return round_to_format(single, 8, 127);
  return single;
}

int64_t saturate(double value) {
  if (std::isnan(value)) return 0;
  if (value >= 0x1p63) return std::numeric_limits<int64_t>::max();
  if (value <= -0x1p63) return std::numeric_limits<int64_t>::min();
  return static_cast<int64_t>(value);
}

int64_t wrap(int64_t value, DType dtype) {
  int spare = 64 - bit_width(dtype);
  uint64_t shifted = static_cast<uint64_t>(value) << spare;
  return is_signed(dtype) ? static_cast<int64_t>(shifted) >> spare
                          : static_cast<int64_t>(shifted >> spare);
}

}  // namespace

Element convert_element(Element value, DType from, DType to) {
  to = real_type(to);
  if (const auto* real = std::get_if<double>(&value)) {
    if (is_float(to)) return to_float(*real, to);
    return to == DType::boolean ? static_cast<int64_t>(*real != 0) : wrap(saturate(*real), to);
  }
  int64_t integer = std::get<int64_t>(value);
  if (is_float(to)) {
    return from == DType::u64 ? to_float(static_cast<uint64_t>(integer), to)
                              : to_float(integer, to);
  }
  return to == DType::boolean ? static_cast<int64_t>(integer != 0) : wrap(integer, to);
}

Element convert_element(Element value, DType to) { return convert_element(value, DType::i64, to); }

Bounds range_of(DType dtype) {
  constexpr int64_t kLargest = std::numeric_limits<int64_t>::max();
  if (dtype == DType::boolean) return {.low = 0, .high = 1};
  if (dtype == DType::u64) return {.low = 0, .high = kLargest};
  int64_t high = kLargest >> (64 - bit_width(dtype));
  return is_signed(dtype) ? Bounds{.low = -high - 1, .high = high}
                          : Bounds{.low = 0, .high = (2 * high) + 1};
}

}  // namespace tensmith
