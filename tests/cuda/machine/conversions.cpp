// mov, cvt and cvta.
#include <algorithm>
#include <cmath>
#include <limits>

#include "cuda/machine/floats.h"
#include "cuda/machine/instructions.h"

namespace tensmith::stand_in {
namespace {

enum Rounding : uint32_t { kNearestEven, kTowardZero, kDown, kUp, kNearestAway };

struct Format {
  int digits;
  int least_exponent;  // of a normal number, as frexp gives it
  long double greatest;
};

Format format_of(Type type) {
  switch (type) {
    case Type::f16:
      return {11, -13, 0x1.ffcp15};
    case Type::bf16:
      return {8, -125, 0x1.fep127};
    case Type::tf32:
      return {11, -125, 0x1.ffcp127};
    case Type::f32:
      return {24, -125, std::numeric_limits<float>::max()};
    default:
      return {53, -1021, std::numeric_limits<double>::max()};
  }
}

template <class T>
T whole(T value, uint32_t rounding) {
  switch (rounding) {
    case kNearestEven:
      return std::nearbyint(value);
    case kTowardZero:
      return std::trunc(value);
    case kDown:
      return std::floor(value);
    case kUp:
      return std::ceil(value);
    default:
      return std::round(value);
  }
}

// The slow way, for what the host does not convert in one rounding to nearest.
double rounded(long double value, Type type, uint32_t rounding) {
  if (!std::isfinite(value)) return value;
  const Format format = format_of(type);
  int exponent = 0;
  std::frexp(value, &exponent);
  const int unit = std::max(exponent, format.least_exponent) - format.digits;
  const long double result = std::ldexp(whole(std::ldexp(value, -unit), rounding), unit);
  if (std::abs(result) <= format.greatest) return result;
  const bool stays_finite = rounding == kTowardZero || rounding == (value > 0 ? kDown : kUp);
  return std::copysign(stays_finite ? format.greatest : HUGE_VALL, value);
}

constexpr uint32_t kHalfNaN = 0x7fff;

uint32_t to_bf16(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  return std::isnan(value) ? kHalfNaN : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

uint32_t to_f16(float value) {
  const float size = std::abs(value);
  const auto bits = std::bit_cast<uint32_t>(size);
  const uint32_t normal = (bits - ((127 - 15) << 23) + 0xfff + (bits >> 13 & 1)) >> 13;
  // The last bit of a float just above one half is worth 2^-24.
  const uint32_t subnormal = std::bit_cast<uint32_t>(size + 0.5F) - std::bit_cast<uint32_t>(0.5F);
  const uint32_t result = size < 0x1p-14F ? subnormal : std::min(normal, 0x7c00U);
  return std::isnan(value) ? kHalfNaN : result | (std::bit_cast<uint32_t>(value) >> 16 & 0x8000);
}

uint32_t to_tf32_away(float value) {
  return (std::isnan(value) ? kFloatNaN : std::bit_cast<uint32_t>(value) + 0x1000) >> 13 << 13;
}

// A value on its way through a conversion.
struct Typed {
  Register value;
  Type type;
};

template <class Visit>
Register with_any_integer(Decoder& decoder, Type type, Visit visit) {
  if (bytes_of(type) != 1) return with_integer(decoder, type, visit);
  return is_signed(type) ? visit(int8_t{0}) : visit(uint8_t{0});
}

// The same number in a type of 32 or 64 bits.
Typed widen(Decoder& decoder, Typed from) {
  if (bytes_of(from.type) >= 4) return from;
  if (from.type == Type::f16) {
    return {apply(decoder, [](uint32_t a) { return from_f16(a); }, from.value), Type::f32};
  }
  if (from.type == Type::bf16) {
    return {apply(decoder, [](uint32_t a) { return from_bf16(a); }, from.value), Type::f32};
  }
  return {with_any_integer(
              decoder, from.type,
              [&]<class T>(T) { return apply(decoder, [](T a) { return a; }, from.value); }),
          Type::s32};
}

template <class Visit>
Register with_widened(Decoder& decoder, Type type, Visit visit) {
  if (is_float(type)) return with_float(decoder, type, visit);
  if (bytes_of(type) == 8) return is_signed(type) ? visit(int64_t{0}) : visit(uint64_t{0});
  return is_signed(type) ? visit(int32_t{0}) : visit(uint32_t{0});
}

Register round_to_whole(Decoder& decoder, Typed from, size_t rounding) {
  return with_float(decoder, from.type, [&]<class T>(T) {
    const std::array runs{lanewise([](T a) { return whole(a, kNearestEven); }),
                          lanewise([](T a) { return whole(a, kTowardZero); }),
                          lanewise([](T a) { return whole(a, kDown); }),
                          lanewise([](T a) { return whole(a, kUp); })};
    return decoder.compute(runs[rounding], kWidth<T>, {from.value});
  });
}

// NaN gives 0, or just the highest bit if either type has 64 bits.
template <class To, class From>
To clamp_to(From value) {
  using Limits = std::numeric_limits<To>;
  if (std::isnan(value)) {
    return sizeof(To) == 8 || sizeof(From) == 8 ? To(uint64_t{1} << (8 * sizeof(To) - 1)) : 0;
  }
  if (value <= From(Limits::min())) return Limits::min();
  return value >= From(Limits::max()) ? Limits::max() : To(value);
}

Register to_integer(Decoder& decoder, Typed from, Type type) {
  return with_any_integer(decoder, type, [&]<class To>(To) {
    if (is_float(from.type)) {
      return with_float(decoder, from.type, [&]<class From>(From) {
        return apply(decoder, [](From a) { return clamp_to<To>(a); }, from.value);
      });
    }
    if (sizeof(To) == bytes_of(from.type)) return from.value;
    if constexpr (sizeof(To) == 8) {
      if (is_signed(from.type))
        return apply(decoder, [](int32_t a) { return int64_t{a}; }, from.value);
    }
    return with_word(from.type, [&]<class From>(From) {
      return apply(decoder, [](From a) { return To(a); }, from.value);
    });
  });
}

Register clamp_integer(Decoder& decoder, Typed from, Type type) {
  const int bits = 8 * bytes_of(type) - is_signed(type);
  const uint64_t greatest = ~uint64_t{0} >> (64 - bits);
  return with_widened(decoder, from.type, [&]<class T>(T) {
    const Run run = lanewise(
        [](T a, int64_t low, uint64_t high) { return T(std::clamp<__int128_t>(a, low, high)); });
    return decoder.compute(
        run, kWidth<T>,
        {from.value, decoder.constant(is_signed(type) ? ~greatest : 0, Width::wide),
         decoder.constant(greatest, Width::wide)});
  });
}

Register to_float(Decoder& decoder, Typed from, Type type, size_t rounding) {
  if (type == from.type) return from.value;
  const bool is_narrow = type != Type::f32 && type != Type::f64;
  const bool is_quick = rounding == (type == Type::tf32 ? kNearestAway : kNearestEven);
  if (!is_quick || (is_narrow && from.type != Type::f32)) {
    const Register exact = with_widened(decoder, from.type, [&]<class T>(T) {
      return apply(
          decoder, [](T a, Type to, uint32_t how) { return rounded(a, to, how); }, from.value,
          decoder.constant(uint32_t(type)), decoder.constant(rounding));
    });
    from = {exact, Type::f64};
  }
  if (type == Type::f64) {
    return with_widened(decoder, from.type, [&]<class T>(T) {
      return apply(decoder, [](T a) { return double(a); }, from.value);
    });
  }
  const Register single =
      from.type == Type::f32 ? from.value : with_widened(decoder, from.type, [&]<class T>(T) {
        return apply(decoder, [](T a) { return float(a); }, from.value);
      });
  if (type == Type::f16) return apply(decoder, [](float a) { return to_f16(a); }, single);
  if (type == Type::bf16) return apply(decoder, [](float a) { return to_bf16(a); }, single);
  if (type == Type::tf32) return apply(decoder, [](float a) { return to_tf32_away(a); }, single);
  return single;
}

Register join_halves(Decoder& decoder, Register low, Register high) {
  return apply(decoder, [](uint16_t a, uint32_t b) -> uint32_t { return a | b << 16; }, low, high);
}

void convert(Decoder& decoder) {
  const Type type = decoder.take_type(), source = decoder.take_type();
  const size_t rounding = decoder.take_any({"rn", "rz", "rm", "rp", "rna"}).value_or(kNearestEven);
  if (type == Type::f16x2 || type == Type::bf16x2) {
    const auto half = [&](size_t index) {
      return to_float(decoder, {decoder.read(index, source), source},
                      type == Type::f16x2 ? Type::f16 : Type::bf16, rounding);
    };
    return decoder.assign(0, join_halves(decoder, half(2), half(1)), type);
  }
  Typed from = widen(decoder, {decoder.read(1, source), source});
  const bool flushes = decoder.take("ftz");
  if (flushes) from.value = flush(decoder, from.value, from.type);
  if (const std::optional<size_t> how = decoder.take_any({"rni", "rzi", "rmi", "rpi"})) {
    from.value = round_to_whole(decoder, from, *how);
  }
  if (decoder.take("sat")) {
    if (!is_float(type) && !is_float(source)) from.value = clamp_integer(decoder, from, type);
    if (is_float(type)) from.value = saturate(decoder, from.value, from.type);
  }
  const Register result =
      is_float(type) ? to_float(decoder, from, type, rounding) : to_integer(decoder, from, type);
  decoder.assign(0, flushes ? flush(decoder, result, type) : result, type);
}

// The parts of a vector go from the low bits up.
void pack(Decoder& decoder, Type type) {
  const std::vector<Operand>& items = decoder.operand(1).items;
  if (items.size() != 2 && items.size() != 4) decoder.reject();
  const Register bits = decoder.constant(8 * bytes_of(type) / items.size());
  const Run append = with_word(type, []<class T>(T) {
    return lanewise([](T high, uint32_t low, uint32_t count) -> T {
      return high << count | (low & ((T{1} << count) - 1));
    });
  });
  Register result = decoder.constant(0, width_of(type));
  for (size_t index = items.size(); index-- > 0;) {
    result = decoder.compute(append, width_of(type),
                             {result, decoder.read(items[index], Type::b32), bits});
  }
  decoder.assign(0, result, type);
}

void unpack(Decoder& decoder, Type type) {
  const std::vector<Operand>& items = decoder.operand(0).items;
  if (items.size() != 2 && items.size() != 4) decoder.reject();
  const Register whole = decoder.read(1, type);
  const Run part = with_word(type, []<class T>(T) {
    return lanewise([](T a, uint32_t start) { return uint32_t(a >> start); });
  });
  for (size_t index = 0; index < items.size(); ++index) {
    const Register start = decoder.constant(index * 8 * bytes_of(type) / items.size());
    decoder.assign(items[index], decoder.compute(part, Width::narrow, {whole, start}), Type::b32);
  }
}

void move(Decoder& decoder) {
  const Type type = decoder.take_type();
  if (decoder.operand(0).kind == Operand::Kind::list) return unpack(decoder, type);
  if (decoder.operand(1).kind == Operand::Kind::list) return pack(decoder, type);
  decoder.assign(0, decoder.read(1, type), type);
}

// An address of the wrong space comes out as one that no access accepts.
void convert_address(Decoder& decoder) {
  constexpr std::array<uint64_t, 5> kWindows{0, 0, kSharedWindow, kSharedWindow, kLocalWindow};
  const uint64_t window =
      kWindows[decoder.take_one({"global", "const", "shared", "shared::cta", "local"})];
  const bool from_generic = decoder.take("to");
  if (decoder.take_type() != Type::u64) decoder.reject();
  Register address = decoder.read(1, Type::u64);
  if (window != 0) {
    address = apply(
        decoder, [](uint64_t a, uint64_t b) { return a + b; }, address,
        decoder.constant(from_generic ? -window : window, Width::wide));
  }
  decoder.assign(0, address, Type::u64);
}

}  // namespace

Register flush(Decoder& decoder, Register value, Type type) {
  return type == Type::f32 ? apply(decoder, [](float a) { return flushed(a); }, value) : value;
}

Register saturate(Decoder& decoder, Register value, Type type) {
  return with_float(decoder, type, [&]<class T>(T) {
    return apply(decoder, [](T a) { return a > 0 ? std::min(a, T{1}) : T{0}; }, value);
  });
}

void add_conversions(Opcodes& opcodes) {
  opcodes.insert({{"mov", move}, {"cvt", convert}, {"cvta", convert_address}});
}

}  // namespace tensmith::stand_in
