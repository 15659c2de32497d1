// Convolutions of [N, C, spatial...] tensors, around the channels-last primitive.
#pragma once

#include "ir/builder.h"
#include "ops/scalar.h"

namespace tensmith::ops {

// The weight is [O, C / groups, taps...]. The geometry has an entry for each spatial axis.
Value convolve(Value x, Value weight, OptionalValue bias,
               const prims::ConvolutionGeometry& geometry, int64_t groups);
// The weight is [C, O / groups, taps...]. The geometry's padding is cropped from the result, so an
// output padding is subtracted from `high`.
Value convolve_transposed(Value x, Value weight, OptionalValue bias,
                          const prims::ConvolutionGeometry& geometry, int64_t groups);

}  // namespace tensmith::ops
