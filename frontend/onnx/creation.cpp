// Tensors made from attributes and sizes.

#include <algorithm>
#include <vector>

#include "frontend/onnx/operands.h"
#include "ir/builder.h"
#include "ir/error.h"
#include "ops/ops.h"

namespace tensmith::onnx {
namespace {

using namespace ops;

template <class Number>
TensorData vector_of(DType dtype, const std::vector<Number>& numbers) {
  const std::vector<Element> elements(numbers.begin(), numbers.end());
  return TensorData::of(dtype, {std::ssize(elements)}, elements);
}

Value lower_constant(Operation& op) {
  Graph& graph = op.graph();
  if (op.has("value_int")) return prims::constant(graph, DType::i64, op.integer("value_int"));
  if (op.has("value_float")) return prims::constant(graph, DType::f32, op.number("value_float"));
  if (op.has("value_ints")) {
    return prims::literal(graph, vector_of(DType::i64, op.ints("value_ints")));
  }
  if (op.has("value_floats")) {
    return prims::literal(graph, vector_of(DType::f32, op.numbers("value_floats")));
  }
  if (!op.has("value")) fail("only dense, numeric constants are supported");
  return prims::literal(graph, op.tensor("value"));
}
ONNX_OP(Constant, lower_constant);

Value lower_constant_of_shape(Operation& op) {
  const TensorData fill = op.has("value") ? op.tensor("value") : TensorData::zeros(DType::f32, {});
  if (fill.element_count() != 1) {
    fail("the value must be a single element, not ", to_string(fill.type()));
  }
  return prims::full(op.graph(), {fill.dtype, integers(op.input(0), 0, "the shape")}, fill.at(0));
}
ONNX_OP(ConstantOfShape, lower_constant_of_shape);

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
  const auto integer = [](Value value) { return integers(value, {}, "the range").front(); };
  if (is_float(start.dtype())) {
    const Value steps = (to(limit, DType::f64) - to(start, DType::f64)) / to(delta, DType::f64);
    return integers(to(maximum(ops::ceil(steps), 0), DType::i64), 0, "the range's length").front();
  }
  const Expr step = integer(delta);
  require(start.graph(), 1 - is_equal(step, 0), [] { return "the step of a range must not be 0"; });
  return max(ceil_div(integer(limit) - integer(start), step), 0);
}

Value lower_range(Operation& op) {
  const Values operands = of_one_type({op.input(0), op.input(1), op.input(2)});
  op.require_default("stash_type", 1);
  const Value start = as_scalar(operands[0], "the start");
  const Value delta = as_scalar(operands[2], "the step");
  const Expr length = range_length(start, as_scalar(operands[1], "the limit"), delta);
  const Value counts = to(prims::iota(op.graph(), length), compute_type(start.dtype()));
  return to(widen(start) + counts * widen(delta), start.dtype());
}
ONNX_OP(Range, lower_range);

}  // namespace
}  // namespace tensmith::onnx
