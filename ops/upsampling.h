// Resizing of the last axes of a tensor.
#pragma once

#include <vector>

#include "ops/scalar.h"

namespace tensmith::ops {

// `scales` is empty, or holds the factors that gave `sizes`, which then place the samples.
Value upsample_nearest(Value x, const Shape& sizes, const std::vector<double>& scales = {});
Value upsample_linear(Value x, const Shape& sizes, bool align_corners,
                      const std::vector<double>& scales = {});

// Keys' cubic convolution kernel, at distances that are not negative.
Value cubic_weight(Value distance, double a = -0.75);

}  // namespace tensmith::ops
