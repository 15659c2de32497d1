// Random numbers, and dropout. A `seed` attribute names the stream that its node draws from.

#include <bit>
#include <optional>

#include "frontend/onnx/element_type.h"
#include "frontend/onnx/operands.h"
#include "ir/builder.h"
#include "ir/error.h"
#include "ops/derivatives.h"
#include "ops/ops.h"
#include "ops/random_streams.h"
#include "ops/searching.h"

namespace tensmith::onnx {
namespace {

using namespace ops;

RandomStream stream_of(Operation& op) {
  if (!op.has("seed")) return {};
  return std::bit_cast<uint32_t>(static_cast<float>(op.number("seed")));
}

DType drawn_type(Operation& op, DType otherwise) {
  return op.has("dtype") ? element_type(op.integer("dtype")) : otherwise;
}

Value draw_uniform(Operation& op, const Shape& shape, DType dtype) {
  const double low = op.number("low", 0);
  return in_float(uniform_from(stream_of(op), op.graph(), shape, dtype),
                  [&](Value unit) { return low + unit * (op.number("high", 1) - low); });
}

Value draw_normal(Operation& op, const Shape& shape, DType dtype) {
  return in_float(normal_from(stream_of(op), op.graph(), shape, dtype),
                  [&](Value unit) { return op.number("mean", 0) + unit * op.number("scale", 1); });
}

template <auto draw>
Value draw_of_shape(Operation& op) {
  return draw(op, to_exprs(op.ints("shape")), drawn_type(op, DType::f32));
}
ONNX_OP(RandomUniform, draw_of_shape<draw_uniform>);
ONNX_OP(RandomNormal, draw_of_shape<draw_normal>);

template <auto draw>
Value draw_like(Operation& op) {
  return draw(op, op.input(0).shape(), drawn_type(op, op.input(0).dtype()));
}
ONNX_OP(RandomUniformLike, draw_like<draw_uniform>);
ONNX_OP(RandomNormalLike, draw_like<draw_normal>);

Value lower_bernoulli(Operation& op) {
  const Value chances = widen(float_input(op));
  const Value unit = uniform_from(stream_of(op), op.graph(), chances.shape(), chances.dtype());
  return to(unit < chances, drawn_type(op, op.input(0).dtype()));
}
ONNX_OP(Bernoulli, lower_bernoulli);

Value lower_multinomial(Operation& op) {
  const Value logits = detach(float_input(op));
  require_rank(logits, 2, "logits");
  const Value bounds = cumsum(softmax(widen(logits), 1), 1, DType::f64);
  const Shape shape = {logits.size(0), op.integer("sample_size", 1)};
  const Value unit = uniform_from(stream_of(op), op.graph(), shape, DType::f64);
  const Value classes = searchsorted(bounds, (1 - unit) * narrow(bounds, 1, -1, 1));
  return to(minimum(classes, logits.size(1) - 1), drawn_type(op, DType::i32));
}
ONNX_OP(Multinomial, lower_multinomial);

Values lower_dropout(Operation& op) {
  const Value x = op.input(0);
  RandomStream stream;
  if (op.has("seed")) stream = static_cast<uint32_t>(op.integer("seed"));
  const DType mask_type = op.opset() < 10 ? x.dtype() : DType::boolean;
  const double default_ratio = op.number("ratio", 0.5);
  const OptionalValue given_ratio = op.optional_input(1);
  const bool trains = op.opset() < 7 && op.integer("is_test", 0) == 0;
  const Value training = op.optional_input(2).value_or(full(op.graph(), {}, trains));
  if (known_truth(training) == false) return {x, full_like(x, 1, mask_type)};

  require_float(x, "drop out elements of");
  require_boolean(training);
  Value ratio = given_ratio.value_or(full(op.graph(), {}, default_ratio));
  ratio = where(as_scalar(training, "the training mode"), widen(as_scalar(ratio, "the ratio")), 0);
  if (const Value is_valid = (ratio >= 0) & (ratio < 1); known_truth(is_valid) != true) {
    require_all(is_valid, [] { return "the ratio of a dropout must be in [0, 1)"; });
  }
  const Value mask = stream ? uniform_from(stream, op.graph(), x.shape(), DType::f32) >= ratio
                            : dropout_mask(op.graph(), x.shape(), ratio);
  return {apply_dropout(x, mask, ratio), to(mask, mask_type)};
}
ONNX_OP(Dropout, lower_dropout);

}  // namespace
}  // namespace tensmith::onnx
