// Arithmetic and comparisons, of integers and of floats.
#include <algorithm>
#include <cfenv>
#include <cmath>
#include <limits>

#include "cuda/machine/floats.h"
#include "cuda/machine/instructions.h"

namespace tensmith::stand_in {
namespace {

template <class T>
constexpr int kBits = 8 * sizeof(T);
template <class T>
using Longer = std::conditional_t<
    std::is_signed_v<T>,
    std::conditional_t<sizeof(T) == 2, int32_t,
                       std::conditional_t<sizeof(T) == 4, int64_t, __int128_t>>,
    std::conditional_t<sizeof(T) == 2, uint32_t,
                       std::conditional_t<sizeof(T) == 4, uint64_t, __uint128_t>>>;

void set_rounding(const Instruction& step, Warp&) { std::fesetround(step.details.number); }

// The instruction `d = f(a, ...)` on floats with its modifiers, where `run_for(T())` runs f.
template <class RunFor>
void decode_float(Decoder& decoder, Type type, size_t count, RunFor run_for) {
  constexpr std::array kModes{FE_TONEAREST, FE_TOWARDZERO, FE_DOWNWARD, FE_UPWARD};
  const int mode = kModes[decoder.take_any({"rn", "rz", "rm", "rp"}).value_or(0)];
  const bool flushes = decoder.take("ftz");
  std::vector<Register> sources;
  for (size_t index = 1; index <= count; ++index) {
    const Register source = decoder.read(index, type);
    sources.push_back(flushes ? flush(decoder, source, type) : source);
  }
  if (mode != FE_TONEAREST) decoder.emit(set_rounding, {}, {}, {.number = mode});
  Register result = decoder.temporary(width_of(type));
  decoder.emit(with_float(decoder, type, run_for), {result}, sources);
  if (flushes) result = flush(decoder, result, type);
  if (decoder.take("sat")) result = saturate(decoder, result, type);
  decoder.assign(0, result, type);
  if (mode != FE_TONEAREST) decoder.emit(set_rounding, {}, {}, {.number = FE_TONEAREST});
}

Register add_words(Decoder& decoder, Type type, Register a, Register b) {
  return with_word(
      type, [&]<class T>(T) { return apply(decoder, [](T x, T y) -> T { return x + y; }, a, b); });
}

Register subtract_words(Decoder& decoder, Type type, Register a, Register b) {
  return with_word(
      type, [&]<class T>(T) { return apply(decoder, [](T x, T y) -> T { return x - y; }, a, b); });
}

// Ends add, sub and mad, and with `takes_carry` addc, subc and madc.
void finish_sum(Decoder& decoder, Type type, Register a, Register b, bool subtracts,
                bool takes_carry) {
  auto* combine = subtracts ? subtract_words : add_words;
  Register sum = combine(decoder, type, a, b);
  if (takes_carry) {
    sum = combine(decoder, type, sum, with_word(type, [&]<class T>(T) {
                    return apply(decoder, [](bool carry) { return T{carry}; }, decoder.carry());
                  }));
  }
  if (decoder.take("cc")) {
    const Run carries = with_word(type, []<class T>(T) {
      return lanewise([](T low, T high, bool carry) { return carry ? low <= high : low < high; });
    });
    const Register carry = takes_carry ? decoder.carry() : decoder.constant(0, Width::predicate);
    decoder.emit(carries, {decoder.carry()}, {subtracts ? a : sum, subtracts ? sum : a, carry});
  }
  decoder.assign(0, sum, type);
}

template <bool kSubtracts, bool kTakesCarry>
void add(Decoder& decoder) {
  const Type type = decoder.take_type();
  if (!is_float(type)) {
    return finish_sum(decoder, type, decoder.read(1, type), decoder.read(2, type), kSubtracts,
                      kTakesCarry);
  }
  decode_float(decoder, type, 2, []<class T>(T) {
    return lanewise([](T a, T b) { return kSubtracts ? a - b : a + b; });
  });
}

// Changes `type` to that of the product.
Register multiply_integers(Decoder& decoder, Type& type) {
  const Register a = decoder.read(1, type), b = decoder.read(2, type);
  if (decoder.take("lo")) {
    return with_word(type, [&]<class T>(T) {
      return apply(decoder, [](T x, T y) -> T { return x * y; }, a, b);
    });
  }
  const bool is_wide = decoder.take_one({"hi", "wide"}) == 1;
  return with_integer(decoder, type, [&]<class T>(T) {
    if (!is_wide)
      return apply(decoder, [](T x, T y) { return T(Longer<T>{x} * y >> kBits<T>); }, a, b);
    if constexpr (sizeof(T) == 8) {
      decoder.reject();
    } else {
      type = Type(int(type) + 1);
      return apply(decoder, [](T x, T y) { return Longer<T>{x} * Longer<T>{y}; }, a, b);
    }
  });
}

void multiply(Decoder& decoder) {
  Type type = decoder.take_type();
  if (is_float(type)) {
    return decode_float(decoder, type, 2,
                        []<class T>(T) { return lanewise([](T a, T b) { return a * b; }); });
  }
  const Register product = multiply_integers(decoder, type);
  decoder.assign(0, product, type);
}

template <bool kTakesCarry>
void multiply_add(Decoder& decoder) {
  Type type = decoder.take_type();
  if (is_float(type)) {
    return decode_float(decoder, type, 3, []<class T>(T) {
      return lanewise([](T a, T b, T c) { return std::fma(a, b, c); });
    });
  }
  const Register product = multiply_integers(decoder, type);
  finish_sum(decoder, type, product, decoder.read(3, type), false, kTakesCarry);
}

template <class RunFor>
void decode_integers(Decoder& decoder, Type type, RunFor run_for) {
  const Run run = with_integer(decoder, type, run_for);
  decoder.assign(
      0, decoder.compute(run, width_of(type), {decoder.read(1, type), decoder.read(2, type)}),
      type);
}

// Division by zero gives a value that the manual leaves open.
template <class T>
T quotient(T a, T b) {
  if (b == 0) return T(-1);
  return std::is_signed_v<T> && b == T(-1) ? T(-uint64_t(a)) : T(a / b);
}

void divide(Decoder& decoder) {
  const Type type = decoder.take_type();
  if (!is_float(type)) {
    return decode_integers(decoder, type, []<class T>(T) {
      return lanewise([](T a, T b) { return quotient(a, b); });
    });
  }
  const bool is_rough = decoder.take_any({"approx", "full"}) == 0;
  decode_float(decoder, type, 2, [&]<class T>(T) {
    if (!is_rough) return lanewise([](T a, T b) { return a / b; });
    return lanewise([](T a, T b) { return std::abs(b) > T(0x1p126) ? a * (1 / b * 0) : a / b; });
  });
}

void remainder(Decoder& decoder) {
  decode_integers(decoder, decoder.take_type(), []<class T>(T) {
    return lanewise([](T a, T b) { return b == 0 ? T(-1) : T(a - uint64_t(quotient(a, b)) * b); });
  });
}

// Of floats, -0 is less than 0.
template <bool kGreatest, class T>
T extreme(T a, T b) {
  if constexpr (std::is_floating_point_v<T>) {
    const auto x = std::bit_cast<Word<T>>(a), y = std::bit_cast<Word<T>>(b);
    if (a == b) return std::bit_cast<T>(kGreatest ? x & y : x | y);
    if (std::isnan(a)) return b;
  }
  return (kGreatest ? b > a : b < a) ? b : a;
}

template <bool kGreatest>
void choose_extreme(Decoder& decoder) {
  const Type type = decoder.take_type();
  const auto run_for = []<class T>(T) {
    return lanewise([](T a, T b) { return extreme<kGreatest>(a, b); });
  };
  if (!is_float(type)) return decode_integers(decoder, type, run_for);
  if (!decoder.take("NaN")) return decode_float(decoder, type, 2, run_for);
  decode_float(decoder, type, 2, []<class T>(T) {
    return lanewise(
        [](T a, T b) { return std::isunordered(a, b) ? a + b : extreme<kGreatest>(a, b); });
  });
}

template <bool kNegates>
void change_sign(Decoder& decoder) {
  const Type type = decoder.take_type();
  if (is_float(type)) {
    return decode_float(decoder, type, 1, []<class T>(T) {
      return lanewise([](T a) { return kNegates ? -a : std::abs(a); });
    });
  }
  const Run run = with_integer(decoder, type, []<class T>(T) {
    return lanewise([](T a) { return kNegates || std::cmp_less(a, 0) ? T(-Word<T>(a)) : a; });
  });
  decoder.assign(0, decoder.compute(run, width_of(type), {decoder.read(1, type)}), type);
}

void copy_sign(Decoder& decoder) {
  decode_float(decoder, decoder.take_type(), 2, []<class T>(T) {
    using W = Word<T>;
    return lanewise(
        [](W sign, W size) -> W { return (sign & ~(~W{0} >> 1)) | (size & ~W{0} >> 1); });
  });
}

// The approximate forms are as exact as the host's, unless the manual gives them far fewer bits.
template <class Function>
void decode_function(Decoder& decoder, Function) {
  const Type type = decoder.take_type();
  const bool is_rough = decoder.take("approx") && type == Type::f64 && decoder.take("ftz");
  decode_float(decoder, type, 1, [&]<class T>(T) {
    if (!is_rough) return lanewise([](T a) -> T { return Function()(a); });
    return lanewise([](uint64_t a) {
      const auto high_half = [](uint64_t bits) {
        return flushed(std::bit_cast<double>(bits >> 32 << 32));
      };
      return high_half(std::bit_cast<uint64_t>(Function()(high_half(a))));
    });
  });
}

float rough_tanh(float a) {
  constexpr uint32_t kLostBits = (1 << 12) - 1;  // its relative error is up to 2^-11
  return std::bit_cast<float>(std::bit_cast<uint32_t>(std::tanh(a)) & ~kLostBits);
}

// Every comparison is one of these, perhaps with its operands swapped or its result negated.
enum class Relation : uint8_t { equal, less, at_most, different, ordered };

template <bool kNegated, class T>
Run comparison(Relation relation) {
  if (relation == Relation::equal) return lanewise([](T a, T b) { return (a == b) != kNegated; });
  if (relation == Relation::less) return lanewise([](T a, T b) { return (a < b) != kNegated; });
  if constexpr (std::is_floating_point_v<T>) {
    if (relation == Relation::at_most)
      return lanewise([](T a, T b) { return (a <= b) != kNegated; });
    if (relation == Relation::ordered)
      return lanewise([](T a, T b) { return std::isunordered(a, b) == kNegated; });
    return lanewise([](T a, T b) { return std::islessgreater(a, b) != kNegated; });
  }
  return nullptr;
}

Register compare(Decoder& decoder, Type type) {
  using enum Relation;
  struct Form {
    std::string_view name;
    Relation relation;
    bool is_swapped;
    bool is_negated;
  };
  static const std::vector<Form> of_integers{
      {"eq", equal, false, false}, {"ne", equal, false, true}, {"lt", less, false, false},
      {"gt", less, true, false},   {"le", less, true, true},   {"ge", less, false, true},
      {"lo", less, false, false},  {"hi", less, true, false},  {"ls", less, true, true},
      {"hs", less, false, true}};
  static const std::vector<Form> of_floats{
      {"eq", equal, false, false},     {"neu", equal, false, true},
      {"ne", different, false, false}, {"equ", different, false, true},
      {"lt", less, false, false},      {"geu", less, false, true},
      {"gt", less, true, false},       {"leu", less, true, true},
      {"le", at_most, false, false},   {"gtu", at_most, false, true},
      {"ge", at_most, true, false},    {"ltu", at_most, true, true},
      {"num", ordered, false, false},  {"nan", ordered, false, true}};
  for (const Form& form : is_float(type) ? of_floats : of_integers) {
    if (!decoder.take(form.name)) continue;
    Register a = decoder.read(1, type), b = decoder.read(2, type);
    if (form.is_swapped) std::swap(a, b);
    if (decoder.take("ftz")) {
      a = flush(decoder, a, type);
      b = flush(decoder, b, type);
    }
    const auto run_for = [&]<class T>(T) {
      return form.is_negated ? comparison<true, T>(form.relation)
                             : comparison<false, T>(form.relation);
    };
    const Run run =
        is_float(type) ? with_float(decoder, type, run_for) : with_integer(decoder, type, run_for);
    return decoder.compute(run, Width::predicate, {a, b});
  }
  decoder.reject();
}

// With the last operand of set and setp, if a modifier says how.
Register combine(Decoder& decoder, std::optional<size_t> how, Register truth) {
  if (!how) return truth;
  const Run run = lanewise([](bool a, bool b, uint32_t how) {
    return how == 0 ? a && b : how == 1 ? a || b : a != b;
  });
  return decoder.compute(run, Width::predicate,
                         {truth, decoder.read(3, Type::pred), decoder.constant(*how)});
}

void set_predicate(Decoder& decoder) {
  const Register truth = compare(decoder, decoder.take_type());
  const std::optional<size_t> how = decoder.take_any({"and", "or", "xor"});
  if (decoder.operand(0).kind != Operand::Kind::list) {
    return decoder.assign(0, combine(decoder, how, truth), Type::pred);
  }
  const Register first = combine(decoder, how, truth);
  const Register second = combine(decoder, how, apply(decoder, [](bool a) { return !a; }, truth));
  decoder.assign(decoder.items(0, 2)[1], second, Type::pred);
  decoder.assign(decoder.items(0, 2)[0], first, Type::pred);
}

void assign_choice(Decoder& decoder, Type type, Register a, Register b, Register truth) {
  const Run run = with_word(
      type, []<class T>(T) { return lanewise([](T x, T y, bool p) { return p ? x : y; }); });
  decoder.assign(0, decoder.compute(run, width_of(type), {a, b, truth}), type);
}

void set_number(Decoder& decoder) {
  const Type type = decoder.take_type();
  if (type != Type::f32 && type != Type::u32 && type != Type::s32) decoder.reject();
  const Register truth = compare(decoder, decoder.take_type());
  assign_choice(decoder, type, decoder.constant(type == Type::f32 ? to_word(1.0F) : ~0U),
                decoder.constant(0),
                combine(decoder, decoder.take_any({"and", "or", "xor"}), truth));
}

void select(Decoder& decoder) {
  const Type type = decoder.take_type();
  assign_choice(decoder, type, decoder.read(1, type), decoder.read(2, type),
                decoder.read(3, Type::pred));
}

void test_class(Decoder& decoder) {
  const auto bit = [](int kind) { return 1U << kind; };
  const uint32_t normal = bit(FP_NORMAL) | bit(FP_ZERO), finite = normal | bit(FP_SUBNORMAL);
  const std::array kinds{finite,      bit(FP_INFINITE), ~bit(FP_NAN),
                         bit(FP_NAN), normal,           bit(FP_SUBNORMAL)};
  const Register wanted = decoder.constant(kinds[decoder.take_one(
      {"finite", "infinite", "number", "notanumber", "normal", "subnormal"})]);
  const Type type = decoder.take_type();
  const Run run = with_float(decoder, type, []<class T>(T) {
    return lanewise([](T a, uint32_t set) { return (set >> std::fpclassify(a) & 1) != 0; });
  });
  decoder.assign(0, decoder.compute(run, Width::predicate, {decoder.read(1, type), wanted}),
                 Type::pred);
}

}  // namespace

void add_arithmetic(Opcodes& opcodes) {
  opcodes.insert({{"add", add<false, false>},
                  {"addc", add<false, true>},
                  {"sub", add<true, false>},
                  {"subc", add<true, true>},
                  {"mul", multiply},
                  {"mad", multiply_add<false>},
                  {"madc", multiply_add<true>},
                  {"fma", multiply_add<false>},
                  {"div", divide},
                  {"rem", remainder},
                  {"min", choose_extreme<false>},
                  {"max", choose_extreme<true>},
                  {"abs", change_sign<false>},
                  {"neg", change_sign<true>},
                  {"copysign", copy_sign},
                  {"setp", set_predicate},
                  {"set", set_number},
                  {"selp", select},
                  {"testp", test_class}});
  opcodes["rcp"] = [](Decoder& d) { decode_function(d, [](auto a) { return 1 / a; }); };
  opcodes["sqrt"] = [](Decoder& d) { decode_function(d, [](auto a) { return std::sqrt(a); }); };
  opcodes["rsqrt"] = [](Decoder& d) {
    decode_function(d, [](double a) { return 1 / std::sqrt(a); });
  };
  opcodes["ex2"] = [](Decoder& d) { decode_function(d, [](auto a) { return std::exp2(a); }); };
  opcodes["lg2"] = [](Decoder& d) { decode_function(d, [](auto a) { return std::log2(a); }); };
  opcodes["sin"] = [](Decoder& d) { decode_function(d, [](auto a) { return std::sin(a); }); };
  opcodes["cos"] = [](Decoder& d) { decode_function(d, [](auto a) { return std::cos(a); }); };
  opcodes["tanh"] = [](Decoder& d) {
    decode_function(d, [](double a) -> double { return rough_tanh(a); });
  };
}

}  // namespace tensmith::stand_in
