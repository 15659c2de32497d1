// Converts between f16, bf16, f32 and f64 as PyTorch does: by way of f32, and to the nearest even.
#pragma once

#include <stdint.h>

namespace tensmith::runtime {

bool is_convertible(int64_t dtype);

// The dtypes differ. Gives false if a finite number is too large for its new type.
bool convert_floats(int64_t from_dtype, const void* from, int64_t to_dtype, void* to,
                    int64_t count);

}  // namespace tensmith::runtime
