// Operators that ONNX dropped in opset 10, and that older files still hold. Slice's forerunner,
// DynamicSlice, is in slices.cpp; Affine and ScaledTanh are in activations.cpp.

#include "frontend/onnx/operands.h"
#include "ir/error.h"
#include "ops/ops.h"

namespace tensmith::onnx {
namespace {

using namespace ops;

ONNX_OP(Scale, [](Operation& op) { return float_input(op) * op.number("scale", 1); });

Value lower_parametric_softplus(Operation& op) {
  return in_float(float_input(op),
                  [&](Value x) { return softplus(x * op.number("beta")) * op.number("alpha"); });
}
ONNX_OP(ParametricSoftplus, lower_parametric_softplus);

Value images_of(Operation& op) {
  const Value x = op.input(0);
  require_rank(x, 4, "images");
  return x;
}

Value lower_image_scaler(Operation& op) {
  return in_float(images_of(op), [&](Value x) {
    const Value scaled = x * op.number("scale", 1);
    if (!op.has("bias")) return scaled;
    const Value bias = vector_literal(op.graph(), op.numbers("bias"));
    return scaled + along_axis(conform(bias, {x.size(1)}, "a bias"), 1, 4);
  });
}
ONNX_OP(ImageScaler, lower_image_scaler);

// The border is left, top, right and bottom. `scale` is the height and width that are kept.
Value lower_crop(Operation& op) {
  Value x = images_of(op);
  const Ints border = op.ints("border");
  const Ints kept = op.ints("scale", Ints{});
  if (border.size() != 4 || (!kept.empty() && kept.size() != 2) || std::ranges::min(border) < 0) {
    fail("the border must be four amounts that are not negative, and the scale two sizes");
  }
  for (const int64_t axis : {2, 3}) {
    const Expr start = border[3 - axis];
    x = narrow(x, axis, start,
               kept.empty() ? x.size(axis) - start - border[5 - axis] : kept[axis - 2]);
  }
  return x;
}
ONNX_OP(Crop, lower_crop);

}  // namespace
}  // namespace tensmith::onnx
