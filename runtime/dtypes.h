// Facts about the ABI's element types.
#pragma once

#include "runtime/tensmith_model.h"

namespace tensmith::runtime {

struct DTypeFacts {
  const char* name;        // as in the compiler's messages
  const char* numpy_name;  // which is PyTorch's too
  char kind;               // NumPy's: b, u, i, f or c; V for a type that NumPy lacks
  int8_t bytes;
};

inline constexpr int32_t dtype_count = TENSMITH_C128 + 1;
inline constexpr DTypeFacts dtype_facts[dtype_count] = {
    {"unknown", "unknown", '?', 1}, {"bool", "bool", 'b', 1},   {"u8", "uint8", 'u', 1},
    {"u16", "uint16", 'u', 2},      {"u32", "uint32", 'u', 4},  {"u64", "uint64", 'u', 8},
    {"i8", "int8", 'i', 1},         {"i16", "int16", 'i', 2},   {"i32", "int32", 'i', 4},
    {"i64", "int64", 'i', 8},       {"f16", "float16", 'f', 2}, {"bf16", "bfloat16", 'V', 2},
    {"f32", "float32", 'f', 4},     {"f64", "float64", 'f', 8}, {"c64", "complex64", 'c', 8},
    {"c128", "complex128", 'c', 16}};

constexpr const DTypeFacts& facts_of(int64_t dtype) {
  return dtype_facts[dtype > 0 && dtype < dtype_count ? dtype : 0];
}
constexpr const char* dtype_name(int64_t dtype) { return facts_of(dtype).name; }
constexpr int64_t element_bytes(int64_t dtype) { return facts_of(dtype).bytes; }
// Of one part of a complex element, or else of the whole. Data is aligned to this.
constexpr int64_t part_bytes(int64_t dtype) {
  return element_bytes(dtype) / (facts_of(dtype).kind == 'c' ? 2 : 1);
}

// 0 when the ABI has no such type.
constexpr int32_t find_dtype(char kind, int64_t bytes) {
  for (int32_t dtype = 1; dtype < dtype_count; ++dtype) {
    if (dtype_facts[dtype].kind == kind && dtype_facts[dtype].bytes == bytes) return dtype;
  }
  return 0;
}

}  // namespace tensmith::runtime
