// The element types of tensors.
#pragma once

#include <cstdint>

namespace tensmith {

// A storage type. The 16-bit floats are computed in float32, and rounded by every explicit cast.
// A c64 is two f32, the real part first, and a c128 is two f64.
// clang-format off
enum class DType : uint8_t {
  boolean, u8, u16, u32, u64, i8, i16, i32, i64, f16, bf16, f32, f64, c64, c128
};
// clang-format on

}  // namespace tensmith
