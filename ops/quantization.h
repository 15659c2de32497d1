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
// Computed in f32 and rounded once. Weights are dequantized ahead of all calls.
Value dequantize(Value codes, const Scaling& scaling, DType dtype);

// The f32 scale and u8 zero point whose codes just cover the elements of x, and 0.
Scaling fit_scaling(Value x);

// These take u8 or i8 codes and give the exact i32 sums of products of (code - zero point). They
// multiply floats, in parts that are too short to round, and so use the tiled kernels.
//
// As `matmul`, for ranks from 2. The zero points have size 1 along the axes that are summed.
Value integer_matmul(Value a, Value a_zero, Value b, Value b_zero);
// As `convolve`. The zero point of x has rank 0, and the weight's broadcasts to it.
Value integer_convolve(Value x, Value x_zero, Value weight, Value weight_zero,
                       const prims::ConvolutionGeometry& geometry, int64_t groups);

}  // namespace tensmith::ops
