// The table of opcodes, and the means to write an instruction as a function of one lane's values.
#pragma once

#include <bit>
#include <cmath>
#include <string_view>
#include <type_traits>
#include <unordered_map>
#include <utility>

#include "cuda/machine/decoder.h"
#include "cuda/machine/warp.h"

namespace tensmith::stand_in {

using Opcodes = std::unordered_map<std::string_view, void (*)(Decoder&)>;

void add_arithmetic(Opcodes& opcodes);
void add_bit_operations(Opcodes& opcodes);
void add_conversions(Opcodes& opcodes);
void add_accesses(Opcodes& opcodes);
void add_collectives(Opcodes& opcodes);
void add_tensor_operations(Opcodes& opcodes);

template <class T>
constexpr Width kWidth = std::is_same_v<T, bool> ? Width::predicate
                         : sizeof(T) == 8        ? Width::wide
                                                 : Width::narrow;

// A GPU's arithmetic has only this NaN in 32 bits. Instructions that keep a NaN's bits use
// integers.
constexpr uint32_t kFloatNaN = 0x7fffffff;

template <class T>
Word<T> to_word(T value) {
  if constexpr (std::is_same_v<T, float>) {
    return std::isnan(value) ? kFloatNaN : std::bit_cast<uint32_t>(value);
  } else if constexpr (std::is_same_v<T, double>) {
    return std::bit_cast<uint64_t>(value);
  } else {
    return static_cast<Word<T>>(value);
  }
}

// A register's lanes, read as T.
template <class T>
struct Source {
  Source(const Warp& warp, Row row) : words(warp.row<Word<T>>(row).data()) {}

  T operator[](uint32_t lane) const {
    if constexpr (std::is_same_v<T, bool>) {
      return has_lane(words[0], lane);
    } else if constexpr (std::is_floating_point_v<T>) {
      return std::bit_cast<T>(words[lane]);
    } else {
      return static_cast<T>(words[lane]);
    }
  }

  const Word<T>* words;
};

template <class Function, class Signature = decltype(&Function::operator())>
struct Lanewise;

// Computes the lanes that are not active too, so the function must accept any values.
template <class Function, class Result, class... Arguments>
struct Lanewise<Function, Result (Function::*)(Arguments...) const> {
  static constexpr Width kResultWidth = kWidth<Result>;

  static void run(const Instruction& step, Warp& warp) {
    run_on(step, warp, std::index_sequence_for<Arguments...>());
  }

  template <size_t... kIndex>
  [[gnu::always_inline]] static void run_on(const Instruction& step, Warp& warp,
                                            std::index_sequence<kIndex...>) {
    fill(step.rows[0], warp, Source<Arguments>(warp, step.rows[kIndex + 1])...);
  }

  [[gnu::always_inline]] static void fill(Row row, Warp& warp, Source<Arguments>... sources) {
    if constexpr (std::is_same_v<Result, bool>) {
      warp.write_predicate(
          row, lanes_where([&](uint32_t lane) { return Function()(sources[lane]...); }));
    } else {
      Lanes<Word<Result>> results;
      for (uint32_t lane = 0; lane < kLanes; ++lane) {
        results[lane] = to_word(Function()(sources[lane]...));
      }
      warp.write(row, results);
    }
  }
};

template <class Function>
Run lanewise(Function) {
  return Lanewise<Function>::run;
}

template <class Function, class... Registers>
Register apply(Decoder& decoder, Function function, Registers... sources) {
  return decoder.compute(lanewise(function), Lanewise<Function>::kResultWidth, {sources...});
}

// These return `visit(T{0})`, for the C++ type that stands for a type of PTX.
template <class Visit>
auto with_integer(Decoder& decoder, Type type, Visit visit) {
  switch (type) {
    case Type::b16:
    case Type::u16:
      return visit(uint16_t{0});
    case Type::b32:
    case Type::u32:
      return visit(uint32_t{0});
    case Type::b64:
    case Type::u64:
      return visit(uint64_t{0});
    case Type::s16:
      return visit(int16_t{0});
    case Type::s32:
      return visit(int32_t{0});
    case Type::s64:
      return visit(int64_t{0});
    default:
      decoder.reject();
  }
}

// For operations whose low bits depend on neither the sign nor the higher bits.
template <class Visit>
auto with_word(Type type, Visit visit) {
  return bytes_of(type) == 8 ? visit(uint64_t{0}) : visit(uint32_t{0});
}

template <class Visit>
auto with_float(Decoder& decoder, Type type, Visit visit) {
  if (type != Type::f32 && type != Type::f64) decoder.reject();
  return type == Type::f32 ? visit(float{0}) : visit(double{0});
}

}  // namespace tensmith::stand_in
