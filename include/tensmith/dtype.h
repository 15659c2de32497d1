// The element types of tensors.
#pragma once

#include <cstdint>

namespace tensmith {

// A storage type. The 16-bit floats are computed in float32, and rounded by every explicit cast.
// A c64 is two f32, the real part first, and a c128 is two f64.
// The types after those are the narrow ones of ONNX models. Each element takes one byte.
// clang-format off
enum class DType : uint8_t {
  boolean, u8, u16, u32, u64, i8, i16, i32, i64, f16, bf16, f32, f64, c64, c128,
  f8e4m3fn, f8e4m3fnuz, f8e5m2, f8e5m2fnuz, f8e8m0, f4e2m1, u4, i4, u2, i2
};
// clang-format on

}  // namespace tensmith
