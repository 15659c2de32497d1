// Pooling of regions, and the suppression of overlapping boxes.

#include "ops/detection.h"

#include "frontend/onnx/operands.h"
#include "ir/builder.h"
#include "ir/error.h"
#include "ops/compaction.h"
#include "ops/derivatives.h"
#include "ops/ops.h"
#include "ops/sorting.h"

namespace tensmith::onnx {
namespace {

using namespace ops;

Value lower_roi_align(Operation& op) {
  const Value images = float_input(op);
  const Value numbers = flatten(index_input(op, 2));
  const Value boxes =
      conform(widen(of_one_type({images, op.input(1)})[1]), {numbers.size(0), 4}, "rois");
  const Value regions = prims::cat({unsqueeze(to(numbers, boxes.dtype()), 1), boxes}, 1);
  // Before opset 16 the attribute is missing from the schema, though some exporters write it.
  const std::string placement = "coordinate_transformation_mode";
  const RegionSampling sampling = {
      .ratio = op.integer("sampling_ratio", 0),
      .aligned = (op.opset() >= 16 || op.has(placement)) &&
                 op.choice(placement, {"half_pixel", "output_half_pixel"}) == "half_pixel",
      .takes_maximum = op.choice("mode", {"avg", "max"}) == "max"};
  const Shape bins = {op.integer("output_height", 1), op.integer("output_width", 1)};
  return to(roi_align(widen(images), regions, op.number("spatial_scale", 1), bins, sampling),
            images.dtype());
}
ONNX_OP(RoiAlign, lower_roi_align);

Value lower_max_roi_pool(Operation& op) {
  const Ints bins = op.ints("pooled_shape");
  if (bins.size() != 2) fail("pooled_shape must hold 2 values, not ", bins.size());
  return roi_pool(op.input(0), op.input(1), op.number("spatial_scale", 1), bins[0], bins[1])[0];
}
ONNX_OP(MaxRoiPool, lower_max_roi_pool);

// An empty tensor counts as absent.
OptionalValue suppression_setting(Operation& op, size_t position, std::string_view what) {
  const OptionalValue value = op.optional_input(position);
  if (!value || value->type().element_count() == 0) return std::nullopt;
  return as_scalar(*value, what);
}

// From a centre and a size, or from any two opposite corners.
Value low_and_high_corners(Value boxes, bool has_centres) {
  const Value first = narrow(boxes, -1, 0, 2);
  const Value second = narrow(boxes, -1, 2, 2);
  return has_centres ? cat({first - second / 2, first + second / 2}, -1)
                     : cat({minimum(first, second), maximum(first, second)}, -1);
}

// Gives a row (image, class, box) for each box that is kept, the best of each class first.
Value lower_non_max_suppression(Operation& op) {
  Graph& graph = op.graph();
  Value scores = widen(detach(float_input(op, 1)));
  if (scores.rank() != 3) {
    fail("expected scores [images, classes, boxes], but got ", to_string(scores.type()));
  }
  const Value boxes =
      conform(widen(detach(float_input(op))), {scores.size(0), scores.size(2), 4}, "boxes");
  const Value zero = zeros(graph, {}, DType::i64);
  const Value limit = suppression_setting(op, 2, "max_output_boxes_per_class").value_or(zero);
  const Value overlap =
      to(suppression_setting(op, 3, "iou_threshold").value_or(zero), boxes.dtype());
  require_all((overlap >= 0) & (overlap <= 1), [] { return "iou_threshold must be in [0, 1]"; });

  // Only the boxes above the score threshold are sorted, which are often few.
  Expr most = scores.size(2);
  Value candidates = full(graph, sizes_between(scores, 0, 2), most, DType::i64);
  if (const OptionalValue least = suppression_setting(op, 4, "score_threshold")) {
    const Value passes = scores > *least;
    scores = where(passes, scores, -infinity);
    candidates = sum(passes, {2});
    most = largest_size(candidates);
  }
  const Value order = topk(scores, most)[1];
  const Value corners = low_and_high_corners(boxes, op.flag("center_point_box"));
  const Shape shape = join(order.shape(), {4});
  const Value ranked = prims::gather(
      corners, {prims::positions(graph, shape, 0), broadcast_to(unsqueeze(order, 3), shape),
                prims::positions(graph, shape, 3)});
  const Values kept =
      true_positions(keep_best_boxes(ranked, overlap, candidates, to(limit, DType::i64)));
  return stack({kept[0], kept[1], prims::gather(order, kept)}, 1);
}
ONNX_OP(NonMaxSuppression, lower_non_max_suppression);

}  // namespace
}  // namespace tensmith::onnx
