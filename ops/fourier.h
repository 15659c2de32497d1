// Discrete Fourier transforms. Real and integer inputs of a complex transform are converted.
#pragma once

#include "ops/scalar.h"

namespace tensmith::ops {

// What the result is divided by, with the numbers that PyTorch's `_fft_c2c` takes.
enum class FourierScale : uint8_t { none, root_of_length, length };

Value fourier_transform(Value x, int64_t dim, FourierScale scale, bool inverse = false);
// Between a real signal of some length and its first length / 2 + 1 frequencies.
Value real_fourier_transform(Value x, int64_t dim, FourierScale scale);
Value inverse_real_fourier_transform(Value x, int64_t dim, const Expr& length, FourierScale scale);

}  // namespace tensmith::ops
