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
  using Line = std::array<uint16_t, 8>;
  Places places;
  const Mask naming = kAllLanes >> (kLanes - kGroups * kCount);
  locate(step, warp, {step.rows[kCount], step.details, naming, sizeof(Line), Use::warp_read},
         places);
  for (size_t index = 0; index < kCount; ++index) {
    std::array<Line, 8> matrix, result;
    for (size_t row = 0; row < 8; ++row)
      std::memcpy(&matrix[row], places[8 * index + row], sizeof(Line));
    for (size_t row = 0; row < 8 && kTransposes; ++row) {
      for (size_t column = 0; column < 8; ++column) result[row][column] = matrix[column][row];
    }
    warp.row(step.rows[index]) = std::bit_cast<Lanes<uint32_t>>(kTransposes ? result : matrix);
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

// The hardware ignores the low 13 bits of a tf32.
template <Type kType>
float element_of(uint32_t word, size_t half) {
  if (kType == Type::tf32) return std::bit_cast<float>(word >> 13 << 13);
  return kType == Type::f16 ? from_f16(word >> 16 * half) : from_bf16(word >> 16 * half);
}

// D = A B + C with 16 rows and 8 columns. The depth is kSteps times that of four lanes' registers.
//   A: register r holds row g + 8 * (r % 2), in step r / 2.
//   B: register r holds column g, in step r.
//   Within a step, a lane holds depths 2 * t and 2 * t + 1, or just t for tf32.
//   C and D: register r holds row g + 8 * (r / 2), column 2 * t + r % 2.
// The products are exact, as on a GPU. The order and rounding of their sum is left open there.
template <Type kType, size_t kSteps>
void multiply(const Instruction& step, Warp& warp) {
  // A row of the result: the even columns, then the odd ones.
  using Line = float __attribute__((vector_size(kGroups * sizeof(float))));
  constexpr size_t kHalves = kType == Type::tf32 ? 1 : 2;
  const Row *d = step.rows.data(), *a = d + 4, *b = a + 2 * kSteps, *c = b + kSteps;
  Lanes<float> left[2 * kSteps][kHalves], right[kSteps][kHalves];
  const auto unpack = [&](Row row, auto& halves) {
    const Lanes<uint32_t>& words = warp.row(row);
    for (size_t half = 0; half < kHalves; ++half) {
      for (size_t lane = 0; lane < kLanes; ++lane)
        halves[half][lane] = element_of<kType>(words[lane], half);
    }
  };
  for (size_t index = 0; index < 2 * kSteps; ++index) unpack(a[index], left[index]);
  for (size_t index = 0; index < kSteps; ++index) unpack(b[index], right[index]);

  Line lines[kSteps][kHalves][kThreads];
  for (size_t part = 0; part < kSteps; ++part) {
    for (size_t half = 0; half < kHalves; ++half) {
      for (size_t t = 0; t < kThreads; ++t) {
        const float* at = &right[part][half][t];
        lines[part][half][t] = Line{at[0], at[8], at[16], at[24], at[4], at[12], at[20], at[28]};
      }
    }
  }

  Lanes<float> sums[4];
  for (size_t index = 0; index < 4; ++index)
    std::memcpy(&sums[index], &warp.row(c[index]), kRowBytes);
  for (size_t lower = 0; lower < 2; ++lower) {
    for (size_t g = 0; g < kGroups; ++g) {
      float *even = &sums[2 * lower][kThreads * g], *odd = &sums[2 * lower + 1][kThreads * g];
      Line sum{even[0], even[1], even[2], even[3], odd[0], odd[1], odd[2], odd[3]};
      for (size_t part = 0; part < kSteps; ++part) {
        for (size_t half = 0; half < kHalves; ++half) {
          const float* factors = &left[2 * part + lower][half][kThreads * g];
          const Line* by = lines[part][half];
          sum +=
              (factors[0] * by[0] + factors[1] * by[1]) + (factors[2] * by[2] + factors[3] * by[3]);
        }
      }
      for (size_t t = 0; t < kThreads; ++t) {
        even[t] = sum[t];
        odd[t] = sum[kThreads + t];
      }
    }
  }
  for (size_t index = 0; index < 4; ++index) {
    Lanes<uint32_t>& words = warp.row(d[index]);
    for (size_t lane = 0; lane < kLanes; ++lane) words[lane] = to_word(sums[index][lane]);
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
