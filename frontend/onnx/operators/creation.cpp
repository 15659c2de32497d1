// Tensors made from attributes and sizes.

#include <algorithm>

#include "frontend/onnx/broadcasting.h"
#include "frontend/onnx/element_type.h"
#include "frontend/onnx/operands.h"
#include "ir/builder.h"
#include "ir/error.h"
#include "ops/ops.h"

namespace tensmith::onnx {
namespace {

using namespace ops;

Value lower_constant(Operation& op) {
  Graph& graph = op.graph();
  if (op.has("value_int")) return prims::constant(graph, DType::i64, op.integer("value_int"));
  if (op.has("value_float")) return prims::constant(graph, DType::f32, op.number("value_float"));
  if (op.has("value_ints")) return vector_literal(graph, op.ints("value_ints"));
  if (op.has("value_floats")) return vector_literal(graph, op.numbers("value_floats"));
  if (op.has("value_string") || op.has("value_strings")) fail("strings are not supported");
  return prims::literal(graph, op.tensor("value"));
}
ONNX_OP(Constant, lower_constant);

Value lower_constant_of_shape(Operation& op) {
  const TensorData fill = op.has("value") ? op.tensor("value") : TensorData::zeros(DType::f32, {});
  if (fill.element_count() != 1) {
    fail("the value must be a single element, not ", to_string(fill.type()));
  }
  return prims::full(op.graph(), {fill.dtype, shape_in(op.input(0))}, fill.at(0));
}
ONNX_OP(ConstantOfShape, lower_constant_of_shape);

Value lower_eye_like(Operation& op) {
  const Value x = op.input(0);
  if (x.rank() != 2) fail("expected a matrix, but got ", to_string(x.type()));
  const Value offsets =
      prims::positions(op.graph(), x.shape(), 1) - prims::positions(op.graph(), x.shape(), 0);
  return to(eq(offsets, op.integer("k", 0)),
            op.has("dtype") ? element_type(op.integer("dtype")) : x.dtype());
}
ONNX_OP(EyeLike, lower_eye_like);

Value lower_shape(Operation& op) {
  const Value x = op.input(0);
  const auto position = [&](const std::string& name, int64_t otherwise) {
    const int64_t axis = op.integer(name, otherwise);
    return std::clamp<int64_t>(axis < 0 ? axis + x.rank() : axis, 0, x.rank());
  };
  const int64_t start = position("start", 0);
  const int64_t end = std::max(start, position("end", x.rank()));
  return prims::sizes(op.graph(), DType::i64, {end - start}, sizes_between(x, start, end));
}
ONNX_OP(Shape, lower_shape);

Value lower_size(Operation& op) {
  return prims::sizes(op.graph(), DType::i64, {}, {op.input(0).type().element_count()});
}
ONNX_OP(Size, lower_size);

Expr range_length(Value start, Value limit, Value delta) {
  const auto integer = [](Value value) { return single_integer(value, {}, "the range"); };
  if (is_float(start.dtype())) {
    const Value steps = (to(limit, DType::f64) - to(start, DType::f64)) / to(delta, DType::f64);
    const Value length = to(maximum(ops::ceil(steps), 0), DType::i64);
    if (!known_integers(length)) {
      require_all(ops::isfinite(steps), [] { return "a range needs a finite number of steps"; });
    }
    return single_integer(length, 0, "the range's length");
  }
  const Expr step = integer(delta);
  require(start.graph(), 1 - is_equal(step, 0), [] { return "the step of a range must not be 0"; });
  return max(ceil_div(integer(limit) - integer(start), step), 0);
}

Value lower_range(Operation& op) {
  const Values operands = of_one_type({op.input(0), op.input(1), op.input(2)});
  const Value start = as_scalar(operands[0], "the start");
  const Value delta = as_scalar(operands[2], "the step");
  const Expr length = range_length(start, as_scalar(operands[1], "the limit"), delta);
  DType dtype = compute_type(start.dtype());
  if (const DType stash = element_type(op.integer("stash_type", 1)); dtype != start.dtype()) {
    dtype = stash;
  }
  const Value counts = to(prims::iota(op.graph(), length), dtype);
  return to(to(start, dtype) + counts * to(delta, dtype), start.dtype());
}
ONNX_OP(Range, lower_range);

}  // namespace
}  // namespace tensmith::onnx
