// Numbers stored as (code - zero point) * scale, and exact products of such codes.
#pragma once

#include "ir/builder.h"
#include "ops/scalar.h"

namespace tensmith::ops {

// Both broadcast to the codes. The zero point is of the codes' type, or else a float.
struct Scaling {
  Value scale;
  Value zero_point;
};

// x is already divided by the scale. The zero point gives the type; integers round to even.
Value to_codes(Value x, Value zero_point, bool saturate = true);
Value quantize(Value x, const Scaling& scaling);  // divides in f32
// Computed in f32 and rounded once. `bits` may tell that u8 codes are all below 2^bits. Weights
// that no product takes as codes are dequantized ahead of all calls.
Value dequantize(Value codes, const Scaling& scaling, DType dtype, int64_t bits = 0);

// For integer codes of up to 8 bits, `dequantize` is this composite: an f32 of the codes, their
// zero points and their f32, f16 or bf16 scales, all of one shape, with the attribute {bits}. The
// operands of an integer product are the same without scales, and give an i32.
bool is_decoding(const Node& node);

// The f32 scale and u8 zero point whose codes just cover the elements of x, and 0.
Scaling fit_scaling(Value x);

// These take u8 or i8 codes and give the exact i32 sums of products of (code - zero point).
//
// As `matmul`, for ranks from 2. The zero points have size 1 along the axes that are summed.
Value integer_matmul(Value a, Value a_zero, Value b, Value b_zero);
// As `convolve`. The zero point of x has rank 0, and the weight's broadcasts to it.
Value integer_convolve(Value x, Value x_zero, Value weight, Value weight_zero,
                       const prims::ConvolutionGeometry& geometry, int64_t groups);

}  // namespace tensmith::ops
