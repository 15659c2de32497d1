// Facts about the ABI's element types.
#pragma once

#include "runtime/tensmith_model.h"

namespace tensmith::runtime {

struct DTypeFacts {
  const char* name;        // as in the compiler's messages
  const char* numpy_name;  // or that of ml_dtypes; PyTorch's is the same
  char kind;               // NumPy's: b, u, i, f or c; V for a type that NumPy lacks
  int8_t bytes;
};

inline constexpr int32_t dtype_count = TENSMITH_I2 + 1;
inline constexpr DTypeFacts dtype_facts[dtype_count] = {{"unknown", "unknown", '?', 1},
                                                        {"bool", "bool", 'b', 1},
                                                        {"u8", "uint8", 'u', 1},
                                                        {"u16", "uint16", 'u', 2},
                                                        {"u32", "uint32", 'u', 4},
                                                        {"u64", "uint64", 'u', 8},
                                                        {"i8", "int8", 'i', 1},
                                                        {"i16", "int16", 'i', 2},
                                                        {"i32", "int32", 'i', 4},
                                                        {"i64", "int64", 'i', 8},
                                                        {"f16", "float16", 'f', 2},
                                                        {"bf16", "bfloat16", 'V', 2},
                                                        {"f32", "float32", 'f', 4},
                                                        {"f64", "float64", 'f', 8},
                                                        {"c64", "complex64", 'c', 8},
                                                        {"c128", "complex128", 'c', 16},
                                                        {"f8e4m3fn", "float8_e4m3fn", 'V', 1},
                                                        {"f8e4m3fnuz", "float8_e4m3fnuz", 'V', 1},
                                                        {"f8e5m2", "float8_e5m2", 'V', 1},
                                                        {"f8e5m2fnuz", "float8_e5m2fnuz", 'V', 1},
                                                        {"f8e8m0", "float8_e8m0fnu", 'V', 1},
                                                        {"f4e2m1", "float4_e2m1fn", 'V', 1},
                                                        {"u4", "uint4", 'V', 1},
                                                        {"i4", "int4", 'V', 1},
                                                        {"u2", "uint2", 'V', 1},
                                                        {"i2", "int2", 'V', 1}};

constexpr const DTypeFacts& facts_of(int64_t dtype) {
  return dtype_facts[dtype > 0 && dtype < dtype_count ? dtype : 0];
}
constexpr const char* dtype_name(int64_t dtype) { return facts_of(dtype).name; }
constexpr int64_t element_bytes(int64_t dtype) { return facts_of(dtype).bytes; }
// Of one part of a complex element, or else of the whole. Data is aligned to this.
constexpr int64_t part_bytes(int64_t dtype) {
  return element_bytes(dtype) / (facts_of(dtype).kind == 'c' ? 2 : 1);
}

// 0 when the ABI has no such type. Kind and size cannot tell the narrow types apart.
constexpr int32_t find_dtype(char kind, int64_t bytes) {
  for (int32_t dtype = 1; dtype <= TENSMITH_C128; ++dtype) {
    if (dtype_facts[dtype].kind == kind && dtype_facts[dtype].bytes == bytes) return dtype;
  }
  return 0;
}

}  // namespace tensmith::runtime
