// ldmatrix and mma. As in the PTX manual's fragments, lane 4 * g + t is thread t of group g.
#include <cmath>
#include <cstring>

#include "cuda/machine/floats.h"
#include "cuda/machine/instructions.h"
#include "cuda/machine/locate.h"

namespace tensmith::stand_in {
namespace {

constexpr size_t kGroups = 8;
constexpr size_t kThreads = 4;  // of a group

// Lane 8 * m + r names row r of matrix m. A lane gets elements 2 * t and 2 * t + 1 of row g, or of
// column g when transposed.
template <uint32_t kCount, bool kTransposes>
void load_matrices(const Instruction& step, Warp& warp) {
  using Elements = std::array<uint16_t, 8>;
  Places places;
  const Mask naming = kAllLanes >> (kLanes - kGroups * kCount);
  locate(step, warp, {step.rows[kCount], step.details, naming, sizeof(Elements), Use::warp_read},
         places);
  for (size_t index = 0; index < kCount; ++index) {
    std::array<Elements, 8> transposed;
    auto& result = reinterpret_cast<std::array<Elements, 8>&>(warp.row(step.rows[index]));
    for (size_t row = 0; row < 8; ++row) {
      std::memcpy(kTransposes ? &transposed[row] : &result[row], places[8 * index + row],
                  sizeof(Elements));
    }
    for (size_t row = 0; row < 8 && kTransposes; ++row) {
      for (size_t column = 0; column < 8; ++column) result[row][column] = transposed[column][row];
    }
  }
}

void await_warp(Decoder& decoder) {
  decoder.take_one({"sync"});
  decoder.take_one({"aligned"});
  decoder.await(Gate::whole_warp);
}

void decode_load_matrices(Decoder& decoder) {
  constexpr std::array kRuns{load_matrices<1, false>, load_matrices<1, true>,
                             load_matrices<2, false>, load_matrices<2, true>,
                             load_matrices<4, false>, load_matrices<4, true>};
  await_warp(decoder);
  decoder.take_one({"m8n8"});
  decoder.take_one({"b16"});
  const size_t size = decoder.take_one({"x1", "x2", "x4"});
  Details details{.space =
                      decoder.take_any({"shared", "shared::cta"}) ? Space::shared : Space::generic};
  const Register base = decoder.read_address(1, details);
  decoder.emit_to_first(kRuns[2 * size + decoder.take("trans")], 1 << size, Type::b32, {base},
                        details);
}

template <Type kType>
constexpr size_t kHalves = kType == Type::tf32 ? 1 : 2;

// The hardware ignores the low 13 bits of a tf32.
template <Type kType>
void unpack(const Lanes<uint32_t>& words, Lanes<float>* __restrict halves) {
  for (size_t lane = 0; lane < kLanes; ++lane) {
    const uint32_t bits = words[lane];
    if constexpr (kType == Type::tf32) {
      halves[0][lane] = std::bit_cast<float>(bits >> 13 << 13);
    } else {
      halves[0][lane] = kType == Type::f16 ? from_f16(bits) : from_bf16(bits);
      halves[1][lane] = kType == Type::f16 ? from_f16(bits >> 16) : from_bf16(bits >> 16);
    }
  }
}

// A row of B, C or D, with the even columns before the odd ones.
using Line = float __attribute__((vector_size(2 * kThreads * sizeof(float))));
using HalfLine = float __attribute__((vector_size(kThreads * sizeof(float))));

// A register of B, as a line for each thread of the groups.
Lanes<uint32_t> lines_of(const Lanes<uint32_t>& words) {
  const auto pairs = std::bit_cast<std::array<Line, 4>>(words);  // of groups
  std::array<Line, 4> mixed, lines;
  for (size_t index = 0; index < 4; index += 2) {
    mixed[index] =
        __builtin_shufflevector(pairs[index], pairs[index + 1], 0, 8, 1, 9, 4, 12, 5, 13);
    mixed[index + 1] =
        __builtin_shufflevector(pairs[index], pairs[index + 1], 2, 10, 3, 11, 6, 14, 7, 15);
  }
  for (size_t index = 0; index < 2; ++index) {
    lines[2 * index] =
        __builtin_shufflevector(mixed[index], mixed[index + 2], 0, 1, 8, 9, 4, 5, 12, 13);
    lines[2 * index + 1] =
        __builtin_shufflevector(mixed[index], mixed[index + 2], 2, 3, 10, 11, 6, 7, 14, 15);
  }
  return std::bit_cast<Lanes<uint32_t>>(lines);
}

std::array<Line, kGroups> join_columns(const Lanes<uint32_t>& even, const Lanes<uint32_t>& odd) {
  std::array<Line, kGroups> lines;
  for (size_t g = 0; g < kGroups; ++g) {
    HalfLine first, second;
    std::memcpy(&first, &even[kThreads * g], sizeof first);
    std::memcpy(&second, &odd[kThreads * g], sizeof second);
    lines[g] = __builtin_shufflevector(first, second, 0, 1, 2, 3, 4, 5, 6, 7);
  }
  return lines;
}

void split_columns(const std::array<Line, kGroups>& lines, Lanes<uint32_t>& even,
                   Lanes<uint32_t>& odd) {
  const auto nan = std::bit_cast<float>(kFloatNaN);
  for (size_t g = 0; g < kGroups; g += 2) {
    const Line first = __builtin_shufflevector(lines[g], lines[g + 1], 0, 1, 2, 3, 8, 9, 10, 11);
    const Line second = __builtin_shufflevector(lines[g], lines[g + 1], 4, 5, 6, 7, 12, 13, 14, 15);
    for (auto [line, words] : {std::pair{first, &even}, {second, &odd}}) {
      line = line != line ? Line{nan, nan, nan, nan, nan, nan, nan, nan} : line;
      std::memcpy(&(*words)[kThreads * g], &line, sizeof line);
    }
  }
}

void add_products(std::array<Line, kGroups>& __restrict sums, const Lanes<float>* a,
                  const Lanes<float>* b, size_t parts) {
  for (size_t part = 0; part < parts; ++part) {
    const auto lines = std::bit_cast<std::array<Line, kThreads>>(b[part]);
#pragma GCC unroll 32
    for (size_t lane = 0; lane < kLanes; ++lane)
      sums[lane / kThreads] += a[part][lane] * lines[lane % kThreads];
  }
}

// D = A B + C with 16 rows and 8 columns. The depth is kSteps times that of four lanes' registers.
//   A: register r holds row g + 8 * (r % 2), in step r / 2.
//   B: register r holds column g, in step r.
//   Within a step, a lane holds depths 2 * t and 2 * t + 1, or just t for tf32.
//   C and D: register r holds row g + 8 * (r / 2), column 2 * t + r % 2.
// The products are exact, as on a GPU. The order and rounding of their sum is left open there.
template <Type kType, size_t kSteps>
void multiply(const Instruction& step, Warp& warp) {
  constexpr size_t kParts = kSteps * kHalves<kType>;
  const Row *d = step.rows.data(), *a = d + 4, *b = a + 2 * kSteps, *c = b + kSteps;
  alignas(Line) Lanes<float> left[2][kParts], right[kParts];
  for (size_t index = 0; index < kSteps; ++index) {
    const size_t part = index * kHalves<kType>;
    unpack<kType>(warp.row(a[2 * index]), &left[0][part]);
    unpack<kType>(warp.row(a[2 * index + 1]), &left[1][part]);
    unpack<kType>(lines_of(warp.row(b[index])), &right[part]);
  }
  std::array<Line, kGroups> sums[2];
  for (size_t lower = 0; lower < 2; ++lower) {
    sums[lower] = join_columns(warp.row(c[2 * lower]), warp.row(c[2 * lower + 1]));
    add_products(sums[lower], left[lower], right, kParts);
  }
  for (size_t lower = 0; lower < 2; ++lower) {
    split_columns(sums[lower], warp.row(d[2 * lower]), warp.row(d[2 * lower + 1]));
  }
  if (Counts* counts = warp.launch->counts) ++counts->tensor_instructions;
}

// m8n8k4. A lane holds A at row g and B at column g, at depth t, and columns 2 * t and 2 * t + 1 of
// row g of C and D.
void multiply_doubles(const Instruction& step, Warp& warp) {
  const Source<double> a(warp, step.rows[2]), b(warp, step.rows[3]);
  std::array<Lanes<uint64_t>, 2> results;
  for (uint32_t odd = 0; odd < 2; ++odd) {
    for (uint32_t lane = 0; lane < kLanes; ++lane) {
      const uint32_t row = lane / kThreads, column = 2 * (lane % kThreads) + odd;
      double sum = Source<double>(warp, step.rows[4 + odd])[lane];
      for (uint32_t t = 0; t < kThreads; ++t)
        sum = std::fma(a[kThreads * row + t], b[kThreads * column + t], sum);
      results[odd][lane] = to_word(sum);
    }
  }
  for (uint32_t odd = 0; odd < 2; ++odd) warp.write(step.rows[odd], results[odd]);
  if (Counts* counts = warp.launch->counts) ++counts->tensor_instructions;
}

void decode_multiply(Decoder& decoder) {
  struct Form {
    std::string_view shape;
    Type factor, sum;
    Run run;
    std::array<size_t, 3> registers;  // of A, B and C
  };
  using enum Type;
  constexpr std::array<Form, 7> kForms{{{"m16n8k16", f16, f32, multiply<f16, 2>, {4, 2, 4}},
                                        {"m16n8k8", f16, f32, multiply<f16, 1>, {2, 1, 4}},
                                        {"m16n8k16", bf16, f32, multiply<bf16, 2>, {4, 2, 4}},
                                        {"m16n8k8", bf16, f32, multiply<bf16, 1>, {2, 1, 4}},
                                        {"m16n8k8", tf32, f32, multiply<tf32, 2>, {4, 2, 4}},
                                        {"m16n8k4", tf32, f32, multiply<tf32, 1>, {2, 1, 4}},
                                        {"m8n8k4", f64, f64, multiply_doubles, {1, 1, 2}}}};
  await_warp(decoder);
  decoder.take_one({"row"});
  decoder.take_one({"col"});
  decoder.take("rn");
  const Type sum = decoder.take_type(), factor = decoder.take_type();
  if (decoder.take_type() != factor || decoder.take_type() != sum) decoder.reject();
  for (const Form& form : kForms) {
    if (form.factor != factor || form.sum != sum || !decoder.take(form.shape)) continue;
    std::vector<Register> sources;
    for (size_t index = 0; index < 3; ++index) {
      for (const Operand& item : decoder.items(index + 1, form.registers[index])) {
        sources.push_back(decoder.read(item, index == 2 ? sum : factor));
      }
    }
    return decoder.emit_to_first(form.run, form.registers[2], sum, sources);
  }
  decoder.reject();
}

}  // namespace

void add_tensor_operations(Opcodes& opcodes) {
  opcodes.insert({{"ldmatrix", decode_load_matrices}, {"mma", decode_multiply}});
}

}  // namespace tensmith::stand_in
