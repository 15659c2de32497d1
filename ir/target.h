// The machine that code is made for, as data. Emitters read these numbers and name no processor.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "tensmith/dtype.h"

namespace tensmith {

struct Target {
  enum class Architecture : uint8_t { x86_64, aarch64, cuda };

  std::string name;  // such as "x86-64-v3"; never "native"
  Architecture architecture = Architecture::x86_64;
  std::string triple;
  std::string cpu;                    // LLVM's name for the instruction set, or "sm_80"
  std::string tune;                   // LLVM's name for the scheduling model; adds no instructions
  std::vector<std::string> features;  // LLVM's names, for what the code needs beyond `cpu`

  int vector_bytes = 16;
  int vector_registers = 16;
  bool has_fma = false;
  bool has_masked_memory = false;  // masked vector loads and stores are single instructions
  // Instructions that add four products of bytes to each 32-bit lane, or two of bf16.
  enum class ByteDot : uint8_t { none, unsigned_by_signed, signed_by_signed };
  ByteDot byte_dot = ByteDot::none;
  bool has_bf16_dot = false;
  bool has_matrix_unit = false;  // multiplies whole tiles of either, in registers of its own
  int64_t cache_line_bytes = 64;
  int64_t l1_bytes = 32 << 10;
  int64_t l2_bytes = 512 << 10;

  std::optional<DType> mixed_type;  // f16 or bf16, if float32 products may round operands to it
  bool allows_short_terms = false;  // a product with coded weights may round its terms to 16 bits

  // Of a GPU.
  int multiprocessors = 0;
  int64_t shared_bytes = 0;  // the most that a block may use, on every card that runs the code
  bool allows_tf32 = false;  // products may round float32 operands to 10 bits of fraction

  bool is_gpu() const { return architecture == Architecture::cuda; }
};

// "native", "x86-64-v2", "x86-64-v3", "x86-64-v4", "aarch64", "cuda:sm_80" or "cuda:sm_90".
// Extensions may follow, as in "x86-64-v4+vnni".
Target find_target(std::string_view name);

// Those names, and each with one of its extensions.
std::vector<std::string> target_names();

// The processor that loads the library: a CPU target itself, and for a GPU the least of this
// machine's architecture.
Target host_of(const Target& target);

// The same target without its other extensions, and named accordingly. So a library asks of a
// processor only what its code uses.
Target with_only_features(const Target& target, const std::vector<std::string>& features);

}  // namespace tensmith
