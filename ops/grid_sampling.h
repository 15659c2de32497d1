// Sampling of images and volumes at points that a tensor gives.
#pragma once

#include "ops/scalar.h"

namespace tensmith::ops {

// `x` is [N, C, spatial...], with zeros around it. For each spatial axis there are coordinates
// [N, rows, columns], in pixels. Gives [N, C, rows, columns].
Value sample_linearly(Value x, const Values& coordinates);

}  // namespace tensmith::ops
