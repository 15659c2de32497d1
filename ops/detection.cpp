#include "ops/detection.h"

#include <cmath>
#include <limits>

#include "ir/builder.h"
#include "ir/error.h"
#include "ops/arithmetic.h"
#include "ops/creation.h"
#include "ops/derivatives.h"
#include "ops/grid_sampling.h"
#include "ops/indexing.h"
#include "ops/logic.h"
#include "ops/movement.h"
#include "ops/products.h"
#include "ops/promotion.h"
#include "ops/reductions.h"
#include "ops/registration.h"
#include "ops/shapes.h"
#include "ops/sorting.h"
#include "ops/views.h"

namespace tensmith::ops {
namespace {

// The positions of the boxes that no better one that is kept overlaps by more than the threshold.
Value nms(Value boxes, Value scores, double threshold) {
  require_float(boxes, "suppress");
  require_same_dtype(boxes, scores, "suppress");
  if (scores.rank() != 1) fail("expected a vector of scores, but got ", to_string(scores.type()));
  const Expr count = scores.size(0);
  const Value order = argsort(detach(scores), 0, true);
  const Value ranked = take_axis(conform(widen(detach(boxes)), {count, 4}, "boxes"), 0, order);
  const bool is_double = ranked.dtype() == DType::f64;
  // A float is above the threshold if it is above the largest float that is not.
  if (const auto rounded = static_cast<float>(threshold); !is_double && rounded > threshold) {
    threshold = std::nextafter(rounded, -std::numeric_limits<float>::infinity());
  }
  Graph& graph = boxes.graph();
  const Value every_box = full(graph, {}, count, DType::i64);
  return masked_select(order, keep_best_boxes(ranked, full(graph, {}, threshold, ranked.dtype()),
                                              every_box, every_box));
}
ATEN_OP(nms, "torchvision::nms(Tensor dets, Tensor scores, float iou_threshold)");

// Regions of a batch of images, each cut into bins. Tables over one axis of the bins are
// [regions, bins, taps]; over both, with the channels, they are [regions, rows, columns, taps,
// taps, C].
class Regions {
 public:
  Regions(Value images, Value regions, double scale, Shape bins) : bins_(std::move(bins)) {
    require_float(images, "pool regions of");
    require_same_dtype(images, regions, "pool regions of");
    if (images.rank() != 4 || regions.rank() != 2) {
      fail("expected images [N, C, H, W] and regions [K, 5], but got ", to_string(images.type()),
           " and ", to_string(regions.type()));
    }
    require(images.graph(), is_at_most(1, min(bins_[0], bins_[1])),
            [&] { return concat("the output size ", to_string(bins_), " must be positive"); });
    regions = conform(widen(detach(regions)), {regions.size(0), 5}, "regions");
    pixels_ = prims::clone(movedim(widen(images), {1}, {3}));
    numbers_ = to(select(regions, 1, 0), DType::i64);
    corners_ = narrow(regions, 1, 1, 4) * scale;
  }

  // Axis 0 is the height. The corners are [regions, 1, 1].
  Value start(int64_t axis) const { return unsqueeze(narrow(corners_, 1, 1 - axis, 1), 2); }
  Value end(int64_t axis) const { return unsqueeze(narrow(corners_, 1, 3 - axis, 1), 2); }
  Expr size(int64_t axis) const { return pixels_.size(1 + axis); }
  Expr bin_count(int64_t axis) const { return bins_[axis]; }
  Value bins(int64_t axis) const {
    return to(unsqueeze(prims::iota(pixels_.graph(), bins_[axis]), 1), corners_.dtype());
  }

  static Value placed(Value table, int64_t axis) {
    Shape shape = {table.size(0), 1, 1, 1, 1, 1};
    shape[1 + axis] = table.size(1);
    shape[3 + axis] = table.size(2);
    return prims::reshape(table, shape);
  }

  Value read(Value rows, Value columns) const {
    const Value channels = prims::iota(pixels_.graph(), pixels_.size(3));
    return prims::gather(pixels_, broadcast_tensors({along_axis(numbers_, 0, 6), placed(rows, 0),
                                                     placed(columns, 1), channels}));
  }

  // From flat positions in each region's image, [regions, rows, columns, C].
  Value at_places(Value places) const {
    const Value channels = prims::iota(pixels_.graph(), pixels_.size(3));
    return prims::gather(flatten(pixels_, 1, 2),
                         broadcast_tensors({along_axis(numbers_, 0, 4), places, channels}));
  }

 private:
  Shape bins_;
  Value pixels_, numbers_, corners_;
};

#define REGIONS \
  "(Tensor input, Tensor rois, float spatial_scale, SymInt pooled_height, SymInt pooled_width"
ATEN_OP(
    [](Value images, Value boxes, double scale, const Expr& height, const Expr& width,
       int64_t ratio,
       bool aligned) { return roi_align(images, boxes, scale, {height, width}, {ratio, aligned}); },
    "torchvision::roi_align" REGIONS ", int sampling_ratio, bool aligned)");
ATEN_OP(roi_pool, "torchvision::roi_pool" REGIONS ") -> (Tensor, Tensor)");

Value deform_conv2d(Value x, Value weight, Value offsets, Value mask, Value bias,
                    int64_t row_stride, int64_t column_stride, int64_t row_padding,
                    int64_t column_padding, int64_t row_dilation, int64_t column_dilation,
                    int64_t groups, int64_t offset_groups, bool uses_mask) {
  if (x.rank() != 4 || weight.rank() != 4) {
    fail("cannot convolve ", to_string(x.type()), " with ", to_string(weight.type()),
         ": each needs four axes");
  }
  const Exprs padding = {row_padding, column_padding};
  return convolve_deformed(
      x, weight, offsets, uses_mask ? OptionalValue(mask) : std::nullopt, bias,
      {{row_stride, column_stride}, {row_dilation, column_dilation}, padding, padding}, groups,
      offset_groups);
}
ATEN_OP(
    deform_conv2d,
    "torchvision::deform_conv2d(Tensor input, Tensor weight, Tensor offset, Tensor mask, "
    "Tensor bias, SymInt stride_h, SymInt stride_w, SymInt pad_h, SymInt pad_w, "
    "SymInt dilation_h, SymInt dilation_w, SymInt groups, SymInt offset_groups, bool use_mask)");

}  // namespace

Value keep_best_boxes(Value ranked, Value threshold, Value candidates, Value limit) {
  const Expr count = ranked.size(-2);
  const Expr rows = candidates.type().element_count();
  const int64_t bytes = bit_width(ranked.dtype()) / 8;
  const RoutineCall call = {.name = "nms",
                            .integers = {count, bytes},
                            .tasks = rows,
                            .scratch = 5 * count * bytes,
                            .cycles = rows * count * count};
  const Values operands = {ranked, flatten(threshold), flatten(candidates), flatten(limit)};
  return prims::routine(call, operands, {{DType::boolean, join(candidates.shape(), {count})}})[0];
}

// Without a ratio, all regions take the time of the largest.
Value roi_align(Value images, Value boxes, double scale, const Shape& bins,
                const RegionSampling& sampling) {
  const auto [ratio, aligned, takes_maximum] = sampling;
  const Regions regions(images, boxes, scale, bins);
  Values pixels;
  Values weights;
  Value is_sample = full(images.graph(), {}, true);
  for (const int64_t axis : {0, 1}) {
    const double offset = aligned ? 0.5 : 0;
    const Expr size = regions.size(axis);
    const Value start = regions.start(axis) - offset;
    const Value extent = regions.end(axis) - offset - start;
    const Value bin = (aligned ? extent : maximum(extent, 1)) / regions.bin_count(axis);
    const Value samples = ratio > 0 ? full_like(bin, ratio) : ceil(bin);
    // Each sample has two taps.
    const Value tap =
        prims::iota(images.graph(), 2 * (ratio > 0 ? ratio : largest_size(samples, {.low = 1})));
    const Value sample = to(trunc_divide(tap, 2), bin.dtype());
    const Value at = start + regions.bins(axis) * bin + (sample + 0.5) * bin / samples;
    const Value counts = (sample < samples) & (at >= -1) & (at <= size);
    const Value inside = where(counts, clamp(at, 0, size - 1), 0);
    const Value part = inside - floor(inside);
    pixels.push_back(minimum(to(inside, DType::i64) + (tap & 1), size - 1));
    const Value share = where(eq(tap & 1, 0), 1 - part, part);
    weights.push_back(
        Regions::placed(where(counts, takes_maximum ? share : share / samples, 0), axis));
    is_sample = is_sample & Regions::placed(sample < samples, axis);
  }
  const Value shares = weights[0] * weights[1];
  const Value terms = where(eq(shares, 0), 0, regions.read(pixels[0], pixels[1]) * shares);
  const Value pooled = takes_maximum ? where(any(is_sample, Ints{3, 4}),
                                             amax(where(is_sample, terms, -infinity), {3, 4}), 0)
                                     : sum(terms, {3, 4});
  return to(movedim(pooled, {3}, {1}), images.dtype());
}

Values roi_pool(Value images, Value boxes, double scale, const Expr& height, const Expr& width) {
  const Regions regions(images, boxes, scale, {height, width});
  const auto nearest_pixel = [](Value at) { return trunc(at) + trunc((at - trunc(at)) * 2); };
  Values pixels;
  Value counts = full(images.graph(), {}, true);
  for (const int64_t axis : {0, 1}) {
    const Value start = nearest_pixel(regions.start(axis));
    const Value bin =
        maximum(nearest_pixel(regions.end(axis)) - start + 1, 1) / regions.bin_count(axis);
    const auto edge = [&](Value at) {
      return clamp(to(at + start, DType::i64), 0, regions.size(axis));
    };
    const Value first = edge(floor(regions.bins(axis) * bin));
    const Value end = edge(ceil((regions.bins(axis) + 1) * bin));
    const Value pixel = first + prims::iota(images.graph(), largest_size(end - first, {.low = 1}));
    pixels.push_back(where(pixel < end, pixel, 0));
    counts = counts & Regions::placed(pixel < end, axis);
  }
  // NaN is passed over, and so is anything up to the lowest float32.
  const double least = std::numeric_limits<float>::lowest();
  const Value values = detach(regions.read(pixels[0], pixels[1]));
  const Value peaks =
      reduce(Prim::amax, where(counts & (values > least), values, least), {3, 4}, false);
  // The bins are read again, rather than stored.
  const Value is_peak =
      eq(regions.read(barrier(pixels[0]), pixels[1]), unsqueeze(unsqueeze(peaks, 3), 3));
  const Value places =
      Regions::placed(pixels[0], 0) * regions.size(1) + Regions::placed(pixels[1], 1);
  const Expr area = regions.size(0) * regions.size(1);
  const Value winners = reduce(Prim::amin, where(counts & is_peak, places, area), {3, 4}, false);
  const Value is_found = peaks > least;
  const Value found = where(is_found, regions.at_places(where(is_found, winners, 0)), 0);
  const Value result = with_derivative_of(found, where(any(counts, Ints{3, 4}), peaks, 0));
  return {to(movedim(result, {3}, {1}), images.dtype()),
          to(movedim(where(is_found, winners, -1), {3}, {1}), DType::i32)};
}

Value convolve_deformed(Value x, Value weight, Value offsets, OptionalValue mask,
                        OptionalValue bias, const prims::ConvolutionGeometry& geometry,
                        int64_t groups, int64_t offset_groups) {
  require_float(x, "convolve");
  for (const Value other : {weight, offsets}) require_same_dtype(x, other, "convolve");
  const auto& [strides, dilations, low, high] = geometry;
  require_positive(strides, "stride");
  require_positive(dilations, "dilation");
  require_positive({groups, offset_groups}, "number of groups");
  Graph& graph = x.graph();
  const int64_t rank = x.rank() - 2;
  const Expr batch = x.size(0);
  const Expr channels = weight.size(1) * groups;
  const Shape kernel = sizes_between(weight, 2, weight.rank());
  const Expr taps = product(kernel);
  Shape sizes;
  for (int64_t i = 0; i < rank; ++i) {
    const Expr room = low[i] + x.size(2 + i) + high[i] - (kernel[i] - 1) * dilations[i] - 1;
    require(graph, is_at_most(0, room),
            [] { return "the kernel is larger than the padded input"; });
    sizes.push_back(floor_div(room, strides[i]) + 1);
  }

  const Expr planes = batch * offset_groups;
  offsets = conform(widen(offsets), join({batch, offset_groups * taps * rank}, sizes), "offsets");
  offsets = prims::reshape(offsets, join(join({planes}, kernel), join({rank}, sizes)));
  Values coordinates;
  for (int64_t i = 0; i < rank; ++i) {
    const Value regular = along_axis(prims::iota(graph, kernel[i]), i, 2 * rank) * dilations[i] +
                          along_axis(prims::iota(graph, sizes[i]), rank + i, 2 * rank) * strides[i];
    coordinates.push_back(
        flatten(select(offsets, 1 + rank, i) + (regular - low[i]), 1, 2 * rank - 1));
  }
  const Value images = conform(widen(x), with_size(x.shape(), 1, channels), "an input");
  Value columns = sample_linearly(
      flatten(unflatten(images, 1, {offset_groups, floor_div(channels, offset_groups)}), 0, 1),
      coordinates);
  if (mask) {
    const Value factors =
        conform(widen(*mask), join({batch, offset_groups * taps}, sizes), "a mask");
    columns = columns * prims::reshape(factors, with_size(columns.shape(), 1, 1));
  }
  columns = prims::reshape(columns, {batch, groups, weight.size(1) * taps, product(sizes)});
  const Value rows =
      flatten(unflatten(widen(weight), 0, {groups, floor_div(weight.size(0), groups)}), 2);
  Value sums = prims::reshape(matmul(rows, columns), join({batch, weight.size(0)}, sizes));
  if (bias) {
    sums = sums + along_axis(conform(widen(*bias), {weight.size(0)}, "a bias"), 1, x.rank());
  }
  return to(sums, x.dtype());
}

}  // namespace tensmith::ops
