// Sampling of images and volumes at points that a tensor gives.
#pragma once

#include "ops/scalar.h"

namespace tensmith::ops {

// `x` is [N, C, spatial...], with zeros around it. For each spatial axis there are coordinates
// [N, points], in pixels. Gives [N, C, points].
Value sample_linearly(Value x, const Values& coordinates);

}  // namespace tensmith::ops
