// Sampling of images at the points of a grid.

#include "ops/grid_sampling.h"

#include <string>

#include "frontend/onnx/operands.h"
#include "ops/ops.h"

namespace tensmith::onnx {
namespace {

using namespace ops;

GridFilter grid_filter(Operation& op) {
  const std::string mode = op.choice("mode", {"linear", "nearest", "cubic", "bilinear", "bicubic"});
  if (mode == "nearest") return GridFilter::rounded;
  return mode.ends_with("cubic") ? GridFilter::cubic : GridFilter::linear;
}

GridPadding grid_padding(Operation& op) {
  const std::string mode = op.choice("padding_mode", {"zeros", "border", "reflection"});
  if (mode == "zeros") return GridPadding::zeros;
  return mode == "border" ? GridPadding::border : GridPadding::reflection;
}

// The image and the grid may differ in type, and the image may hold integers.
Value lower_grid_sample(Operation& op) {
  const Value x = op.input(0);
  const Value grid = widen(float_input(op, 1));
  const bool is_wide = bit_width(x.dtype()) > (is_float(x.dtype()) ? 32 : 16);
  const DType real = is_wide ? DType::f64 : grid.dtype();
  return to(sample_grid(to(x, real), to(grid, real), grid_filter(op), grid_padding(op),
                        op.flag("align_corners")),
            x.dtype());
}
ONNX_OP(GridSample, lower_grid_sample);

Value lower_affine_grid(Operation& op) {
  return affine_grid(float_input(op), integers(op.input(1), 0, "the size"),
                     op.flag("align_corners"));
}
ONNX_OP(AffineGrid, lower_affine_grid);

}  // namespace
}  // namespace tensmith::onnx
