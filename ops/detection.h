// Operators for object detection. A box is (x1, y1, x2, y2), and a region has the number of its
// image in front of that.
#pragma once

#include "ir/builder.h"
#include "ops/scalar.h"

namespace tensmith::ops {

// Whether each of `ranked`, boxes [rows..., count, 4] with the best first, is kept: it is unless a
// kept one overlaps it by more than the threshold. Of each row only the first `candidates`,
// i64[rows...], take part, and at most `limit`, i64[], are kept.
Value keep_best_boxes(Value ranked, Value threshold, Value candidates, Value limit);

struct RegionSampling {
  int64_t ratio = 0;     // samples on each axis of a bin; unless positive, one for each pixel
  bool aligned = false;  // whether a pixel's centre is at 0.5
  // As ONNX defines it: not the mean of the samples, but the largest weighted pixel of any.
  bool takes_maximum = false;
};

// Both cut each of the regions [K, 5] of images [N, C, H, W] into bins, and give [K, C, bins...].
Value roi_align(Value images, Value boxes, double scale, const Shape& bins,
                const RegionSampling& sampling);
// The first maximum of each bin, and its position in the image. An empty bin has 0 and -1.
Values roi_pool(Value images, Value boxes, double scale, const Expr& height, const Expr& width);

// A convolution whose taps are moved by `offsets`, [N, offset groups * taps * axes, spatial...],
// and scaled by a mask.
Value convolve_deformed(Value x, Value weight, Value offsets, OptionalValue mask,
                        OptionalValue bias, const prims::ConvolutionGeometry& geometry,
                        int64_t groups, int64_t offset_groups);

}  // namespace tensmith::ops
