// Logic, shifts, bit fields and packed integers.
#include <algorithm>
#include <functional>

#include "cuda/machine/instructions.h"

namespace tensmith::stand_in {
namespace {

template <class T>
constexpr uint32_t kBits = 8 * sizeof(T);

// Reads the operands as `types`, and assigns the result as a `type`.
void decode(Decoder& decoder, Run run, Type type, std::initializer_list<Type> types) {
  std::vector<Register> sources;
  for (Type source : types) sources.push_back(decoder.read(sources.size() + 1, source));
  decoder.emit_to_first(run, 1, type, sources);
}

template <class Operation>
void combine_predicates(const Instruction& step, Warp& warp) {
  warp.write_predicate(step.rows[0],
                       Operation()(warp.predicate(step.rows[1]), warp.predicate(step.rows[2])));
}

template <class Operation>
void logic(Decoder& decoder) {
  const Type type = decoder.take_type();
  const auto run_for = []<class T>(T) {
    return lanewise([](T a, T b) -> T { return Operation()(a, b); });
  };
  decode(decoder, type == Type::pred ? combine_predicates<Operation> : with_word(type, run_for),
         type, {type, type});
}

void invert(Decoder& decoder) {
  const Type type = decoder.take_type();
  const auto run_for = []<class T>(T) { return lanewise([](T a) -> T { return ~a; }); };
  decode(decoder,
         type == Type::pred ? lanewise([](bool a) { return !a; }) : with_word(type, run_for), type,
         {type});
}

void logic_by_table(Decoder& decoder) {
  const Type type = decoder.take_type();
  const Run run = lanewise([](uint32_t a, uint32_t b, uint32_t c, uint32_t table) {
    uint32_t result = 0;
    for (int row = 0; row < 8; ++row) {
      result |= -(table >> row & 1) & (row & 4 ? a : ~a) & (row & 2 ? b : ~b) & (row & 1 ? c : ~c);
    }
    return result;
  });
  decode(decoder, run, type, {type, type, type, type});
}

void shift_left(Decoder& decoder) {
  const Type type = decoder.take_type();
  const Run run = with_word(type, []<class T>(T) {
    return lanewise([](T a, uint32_t count) -> T { return count < kBits<T> ? a << count : 0; });
  });
  decode(decoder, run, type, {type, Type::u32});
}

void shift_right(Decoder& decoder) {
  const Type type = decoder.take_type();
  const Run run = with_integer(decoder, type, []<class T>(T) {
    return lanewise([](T a, uint32_t count) -> T {
      if constexpr (std::is_signed_v<T>) return a >> std::min(count, kBits<T> - 1);
      return count < kBits<T> ? a >> count : 0;
    });
  });
  decode(decoder, run, type, {type, Type::u32});
}

template <bool kLeft, bool kWraps>
Run funnel() {
  return lanewise([](uint32_t low, uint32_t high, uint32_t count) {
    count = kWraps ? count % 32 : std::min(count, 32U);
    return uint32_t((uint64_t{high} << 32 | low) >> (kLeft ? 32 - count : count));
  });
}

void shift_funnel(Decoder& decoder) {
  const std::array runs{funnel<false, false>(), funnel<false, true>(), funnel<true, false>(),
                        funnel<true, true>()};
  const Type type = decoder.take_type();
  decode(decoder, runs[2 * decoder.take_one({"r", "l"}) + decoder.take_one({"clamp", "wrap"})],
         type, {type, type, type});
}

void permute(Decoder& decoder) {
  const Type type = decoder.take_type();
  const Run run = lanewise([](uint32_t low, uint32_t high, uint32_t selectors) {
    uint32_t result = 0;
    for (int place = 0; place < 4; ++place) {
      const uint32_t selector = selectors >> 4 * place;
      const uint32_t byte = (selector & 4 ? high : low) >> 8 * (selector & 3) & 0xff;
      result |= (selector & 8 ? (byte >> 7) * 0xff : byte) << 8 * place;
    }
    return result;
  });
  decode(decoder, run, type, {type, type, type});
}

template <class T>
T low_bits(uint32_t count) {
  return count < kBits<T> ? (T{1} << count) - 1 : ~T{0};
}

void extract_field(Decoder& decoder) {
  const Type type = decoder.take_type();
  const Run run = with_integer(decoder, type, []<class T>(T) {
    return lanewise([](T a, uint8_t start, uint8_t length) {
      const T shifted = start < kBits<T> ? a >> start : std::cmp_less(a, 0) ? -1 : 0;
      const Word<T> field = low_bits<Word<T>>(length);
      const bool is_negative = std::is_signed_v<T> && (shifted & (field ^ field >> 1)) != 0;
      return T(is_negative ? shifted | ~field : shifted & field);
    });
  });
  decode(decoder, run, type, {type, Type::u32, Type::u32});
}

void insert_field(Decoder& decoder) {
  const Type type = decoder.take_type();
  const Run run = with_word(type, []<class T>(T) {
    return lanewise([](T field, T base, uint8_t start, uint8_t length) -> T {
      if (start >= kBits<T>) return base;
      const T place = low_bits<T>(length) << start;
      return (base & ~place) | (field << start & place);
    });
  });
  decode(decoder, run, type, {type, type, Type::u32, Type::u32});
}

template <class Count>
void count_bits(Decoder& decoder, Count) {
  const Type type = decoder.take_type();
  const Run run = with_word(
      type, []<class T>(T) { return lanewise([](T a) -> uint32_t { return Count()(a); }); });
  decode(decoder, run, Type::u32, {type});
}

// The highest bit that is not a copy of the sign.
template <bool kAsShift>
void find_bit(Decoder& decoder) {
  const Type type = decoder.take_type();
  const Run run = with_integer(decoder, type, []<class T>(T) {
    return lanewise([](T a) -> uint32_t {
      const uint32_t width = std::bit_width(std::make_unsigned_t<T>(std::cmp_less(a, 0) ? ~a : a));
      return kAsShift && width != 0 ? kBits<T> - width : width - 1;
    });
  });
  decode(decoder, run, Type::u32, {type});
}

void reverse_bits(Decoder& decoder) {
  const Type type = decoder.take_type();
  const Run run = with_word(type, []<class T>(T) {
    return lanewise([](T a) {
      T result = 0;
      for (uint32_t bit = 0; bit < kBits<T>; ++bit, a >>= 1) result = result << 1 | (a & 1);
      return result;
    });
  });
  decode(decoder, run, type, {type});
}

// Part `index` of a word, of `bits` bits.
uint32_t part_of(uint32_t word, uint32_t index, uint32_t bits, bool is_signed) {
  const uint32_t raised = word << (32 - bits * (index + 1));
  return is_signed ? int32_t(raised) >> (32 - bits) : raised >> (32 - bits);
}

// dp4a and dp2a, which NVRTC also makes of plain products of small numbers.
template <uint32_t kTerms>
void dot_product(Decoder& decoder) {
  const Type left = decoder.take_type(), right = decoder.take_type();
  const uint32_t first = kTerms == 2 ? 2 * decoder.take_one({"lo", "hi"}) : 0;
  const Run run = lanewise(
      [](uint32_t a, uint32_t b, uint32_t sum, uint32_t skipped, bool a_signed, bool b_signed) {
        for (uint32_t term = 0; term < kTerms; ++term) {
          sum += part_of(a, term, 32 / kTerms, a_signed) * part_of(b, skipped + term, 8, b_signed);
        }
        return sum;
      });
  decoder.emit_to_first(
      run, 1, left,
      {decoder.read(1, left), decoder.read(2, right), decoder.read(3, left),
       decoder.constant(first), decoder.constant(is_signed(left), Width::predicate),
       decoder.constant(is_signed(right), Width::predicate)});
}

}  // namespace

void add_bit_operations(Opcodes& opcodes) {
  opcodes.insert({{"and", logic<std::bit_and<>>},
                  {"or", logic<std::bit_or<>>},
                  {"xor", logic<std::bit_xor<>>},
                  {"not", invert},
                  {"lop3", logic_by_table},
                  {"shl", shift_left},
                  {"shr", shift_right},
                  {"shf", shift_funnel},
                  {"prmt", permute},
                  {"bfe", extract_field},
                  {"bfi", insert_field},
                  {"brev", reverse_bits},
                  {"dp2a", dot_product<2>},
                  {"dp4a", dot_product<4>}});
  opcodes["popc"] = [](Decoder& d) { count_bits(d, [](auto a) { return std::popcount(a); }); };
  opcodes["clz"] = [](Decoder& d) { count_bits(d, [](auto a) { return std::countl_zero(a); }); };
  opcodes["bfind"] = [](Decoder& d) {
    d.take("shiftamt") ? find_bit<true>(d) : find_bit<false>(d);
  };
}

}  // namespace tensmith::stand_in
