#include "ir/tensor_data.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdlib>
#include <cstring>

#include "ir/error.h"

namespace tensmith {
namespace {

static_assert(std::endian::native == std::endian::little);

// A 16-bit float: a sign, an exponent and `fraction_bits` bits of fraction.
struct ShortFloat {
  int fraction_bits;

  int least_exponent() const { return 2 - (1 << (14 - fraction_bits)); }
  unsigned infinity() const { return 0x7fffU >> fraction_bits << fraction_bits; }

  // Rounds once, to nearest with ties to even.
  uint16_t encode(double value) const {
    unsigned sign = std::signbit(value) ? 0x8000 : 0;
    if (std::isnan(value)) return sign | infinity() | (1U << (fraction_bits - 1));
    if (std::isinf(value)) return sign | infinity();
    int exponent = value == 0 ? least_exponent() : std::max(std::ilogb(value), least_exponent());
    // The leading bit of the significand adds one to the exponent field, as does a carry.
    auto significand = static_cast<unsigned>(
        std::nearbyint(std::ldexp(std::abs(value), fraction_bits - exponent)));
    unsigned field = exponent - least_exponent();
    return sign | std::min((field << fraction_bits) + significand, infinity());
  }

  double decode(uint16_t bits) const {
    int field = (bits & 0x7fff) >> fraction_bits;
    int fraction = bits & ((1 << fraction_bits) - 1);
    double magnitude = 0;
    if ((bits & infinity()) == infinity()) {
      magnitude = fraction == 0 ? INFINITY : NAN;
    } else {
      int significand = field == 0 ? fraction : fraction + (1 << fraction_bits);
      magnitude =
          std::ldexp(significand, least_exponent() + std::max(field, 1) - 1 - fraction_bits);
    }
    return (bits & 0x8000) != 0 ? -magnitude : magnitude;
  }
};

constexpr ShortFloat half{.fraction_bits = 10};
constexpr ShortFloat brain{.fraction_bits = 7};

// The stored bits of an element, at the low end of the result.
uint64_t encode(DType dtype, const Element& element) {
  if (!is_float(dtype)) {
    const auto* integer = std::get_if<int64_t>(&element);
    if (integer == nullptr) bug("a float given as an element of ", to_string(dtype));
    return dtype == DType::boolean ? static_cast<uint64_t>(*integer != 0) : *integer;
  }
  double value = std::visit([](auto number) { return static_cast<double>(number); }, element);
  if (dtype == DType::f64) return std::bit_cast<uint64_t>(value);
  if (dtype == DType::f32) return std::bit_cast<uint32_t>(static_cast<float>(value));
  return (dtype == DType::f16 ? half : brain).encode(value);
}

Element decode(DType dtype, uint64_t bits) {
  switch (dtype) {
    case DType::boolean:
      return static_cast<int64_t>(bits != 0);
    case DType::f16:
      return half.decode(bits);
    case DType::bf16:
      return brain.decode(bits);
    case DType::f32:
      return double{std::bit_cast<float>(static_cast<uint32_t>(bits))};
    case DType::f64:
      return std::bit_cast<double>(bits);
    default: {
      int unused = is_signed(dtype) ? 64 - bit_width(dtype) : 0;
      return static_cast<int64_t>(bits << unused) >> unused;
    }
  }
}

// Gives `data` zeroed bytes of its own.
std::byte* allocate(TensorData& data) {
  auto* block = static_cast<std::byte*>(std::calloc(std::max<int64_t>(data.byte_size(), 1), 1));
  if (block == nullptr) fail("not enough memory for a tensor of type ", to_string(data.type()));
  data.bytes = {block, [](std::byte* start) { std::free(start); }};
  return block;
}

}  // namespace

TensorData TensorData::zeros(DType dtype, Ints sizes) {
  TensorData data{.dtype = dtype, .sizes = std::move(sizes)};
  allocate(data);
  return data;
}

TensorData TensorData::of(DType dtype, Ints sizes, std::span<const Element> elements) {
  TensorData data{.dtype = dtype, .sizes = std::move(sizes)};
  if (is_complex(dtype)) bug("real elements given for a tensor of type ", to_string(data.type()));
  if (data.element_count() != std::ssize(elements)) {
    bug(elements.size(), " elements given for a tensor of type ", to_string(data.type()));
  }
  std::byte* next = allocate(data);
  size_t width = bit_width(dtype) / 8;
  for (const Element& element : elements) {
    uint64_t bits = encode(dtype, element);
    std::memcpy(next, &bits, width);
    next += width;
  }
  return data;
}

int64_t TensorData::element_count() const {
  if (std::ranges::any_of(sizes, [](int64_t size) { return size < 0; })) {
    fail("a tensor cannot have a negative size: ", to_string(type()));
  }
  if (std::ranges::count(sizes, 0) > 0) return 0;
  int64_t count = 1;
  for (int64_t size : sizes) {
    if (__builtin_mul_overflow(count, size, &count)) {
      fail("a tensor of type ", to_string(type()), " is too large");
    }
  }
  return count;
}

int64_t TensorData::byte_size() const {
  int64_t size = 0;
  if (__builtin_mul_overflow(element_count(), bit_width(dtype) / 8, &size)) {
    fail("a tensor of type ", to_string(type()), " is too large");
  }
  return size;
}

Element TensorData::at(int64_t position) const {
  if (position < 0 || position >= element_count() || is_complex(dtype)) {
    bug("no real element ", position, " in a tensor of type ", to_string(type()));
  }
  int64_t width = bit_width(dtype) / 8;
  uint64_t bits = 0;
  std::memcpy(&bits, bytes.get() + (position * width), width);
  return decode(dtype, bits);
}

bool TensorData::operator==(const TensorData& other) const {
  if (dtype != other.dtype || sizes != other.sizes) return false;
  return bytes == other.bytes || byte_size() == 0 ||
         std::memcmp(bytes.get(), other.bytes.get(), byte_size()) == 0;
}

}  // namespace tensmith
