// Sampling of images and volumes at points that a tensor gives.
#pragma once

#include "ops/scalar.h"

namespace tensmith::ops {

// Both are numbered as in ATen's schemas. `rounded` is ONNX's `nearest`, which rounds a point
// before it reflects it, and so breaks ties outside the image another way.
enum class GridFilter : uint8_t { linear, nearest, cubic, rounded };
enum class GridPadding : uint8_t { zeros, border, reflection };

// `x` is [N, C, spatial...], of the grid's float type. The grid is [N, points..., axes], with the
// last axis first, and spans the image from -1 to 1.
Value sample_grid(Value x, Value grid, GridFilter filter, GridPadding padding, bool align_corners);
// `theta` is [N, axes, axes + 1], and `shape` that of the images, [N, C, spatial...].
Value affine_grid(Value theta, const Shape& shape, bool align_corners);

// `x` is [N, C, spatial...], with zeros around it. For each spatial axis there are coordinates
// [N, rows, columns], in pixels. Gives [N, C, rows, columns].
Value sample_linearly(Value x, const Values& coordinates);

}  // namespace tensmith::ops
