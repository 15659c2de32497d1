#include "passes/quantization/schemes.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "ops/ops.h"
#include "ops/quantization.h"
#include "passes/builders/merged_views.h"
#include "passes/quantization/weight_codes.h"

namespace tensmith {
namespace {

using namespace ops;

constexpr int64_t kLargestCode = 255;
constexpr float kLeastScale = std::numeric_limits<float>::min();

Value turned(Value matrices) { return merged::swap_axes(matrices, -2, -1); }

// x, rounded to the u8 codes that just cover each run of `axes`, and 0.
Value dynamically_quantized(Value x, const Ints& axes) {
  const Value low = minimum(reduce(Prim::amin, x, axes, true), 0);
  const Value high = maximum(reduce(Prim::amax, x, axes, true), 0);
  const Value step = high * (1.0 / kLargestCode) - low * (1.0 / kLargestCode);
  // No code stands for NaN or infinity, so the scale becomes NaN.
  const Value scale = where(step < double{kLeastScale}, 1, step + step * 0.0);
  const Value inverse = 1 / scale;
  const Value zero = to_codes(-low * inverse, prims::constant(x.graph(), DType::u8, int64_t{0}));
  return dequantize(to_codes(x * inverse, zero), {scale, zero}, DType::f32);
}

float scale_of(const Range& range) {
  const double step = (double{range.high} - range.low) / kLargestCode;
  return std::max(static_cast<float>(step), kLeastScale);
}

Value zero_point_of(Graph& graph, const Range& range) {
  return prims::constant(graph, DType::u8, int64_t{std::lrint(-range.low / scale_of(range))});
}

// Multiplies the last axis by the smoothing's powers of 2, or with a sign of -1 divides it.
Value with_powers(Value x, const Smoothing& smoothing, int sign) {
  if (smoothing.empty()) return x;
  if (x.size(-1) != std::ssize(smoothing)) {
    fail("a smoothing of ", smoothing.size(), " channels does not fit ", to_string(x.type()));
  }
  std::vector<Element> factors;
  for (const int power : smoothing) factors.emplace_back(std::ldexp(1.0, sign * power));
  return x * prims::literal(x.graph(), TensorData::of(DType::f32, {std::ssize(factors)}, factors));
}

Value quantized_input(const Layer& layer, const Scheme& scheme, Value input) {
  const Value x = smoothed_input(layer, input, scheme.smoothing);
  if (scheme.kind == Scheme::Kind::int8_static) {
    return from_static_codes(static_codes(x, scheme.range), scheme.range);
  }
  const bool by_image = layer.kind == Layer::Kind::convolution;
  return dynamically_quantized(x, axis_range(by_image ? 1 : x.rank() - 1, x.rank()));
}

// `rows` has the depth last.
Value quantized_rows(const Scheme& scheme, Value rows) {
  if (!is_weights_only(scheme.kind)) {
    const Value smoothed = with_powers(to(rows, DType::f32), scheme.smoothing, 1);
    return quantization::int8_by_channel(smoothed, {-1});
  }
  const Value matrix = flatten(rows, 0, -2);
  return prims::reshape(scheme.kind == Scheme::Kind::int8_weights
                            ? quantization::int8_in_groups(matrix)
                            : quantization::int4_in_groups(matrix),
                        rows.shape());
}

// Kernels want the weight second, so W x becomes (x' W')'.
Value quantized_matmul(const Layer& layer, const Scheme& scheme, Value input, Value weight) {
  const bool is_first = layer.weight_operand == 0;
  const Value rows = is_first ? weight : turned(weight);
  const Value factor =
      turned(prims::broadcast(quantized_rows(scheme, merged::unbroadcast(rows)), rows.shape()));
  const Value term = is_weights_only(scheme.kind) ? (is_first ? turned(input) : input)
                                                  : quantized_input(layer, scheme, input);
  const Value sums = to(prims::matmul(term, factor), layer.node->types[0].dtype);
  return is_first ? turned(sums) : sums;
}

}  // namespace

Value quantized_layer(const Layer& layer, const Scheme& scheme, const Values& operands) {
  const Node& node = *layer.node;
  if (scheme.kind == Scheme::Kind::none || layer.kind == Layer::Kind::embedding) {
    Values replaced = operands;
    if (scheme.kind != Scheme::Kind::none) replaced[0] = quantized_rows(scheme, operands[0]);
    return operands[0].graph().emit(node.prim, replaced, node.attributes)[0];
  }
  const Value input = operands[1 - layer.weight_operand];
  const Value weight = operands[layer.weight_operand];
  if (layer.kind == Layer::Kind::matmul) return quantized_matmul(layer, scheme, input, weight);
  return int8_convolution(node, quantized_input(layer, scheme, input), weight);
}

Value static_codes(Value x, const Range& range) {
  return to_codes(to(x, DType::f32) * double{1 / scale_of(range)}, zero_point_of(x.graph(), range));
}

Value from_static_codes(Value codes, const Range& range) {
  const Value scale = prims::constant(codes.graph(), DType::f32, double{scale_of(range)});
  return dequantize(codes, {scale, zero_point_of(codes.graph(), range)}, DType::f32);
}

Value int8_convolution(const Node& node, Value dequantized, Value weight) {
  const Value factor = quantization::int8_by_channel(weight, axis_range(1, weight.rank() - 1));
  Attributes attributes = node.attributes;
  attributes.set("accumulator", DType::f32);
  const Value sums = weight.graph().emit(node.prim, {dequantized, factor}, attributes)[0];
  return to(sums, node.types[0].dtype);
}

Value smoothed_input(const Layer& layer, Value input, const Smoothing& smoothing) {
  const Value x = to(layer.weight_operand == 0 ? turned(input) : input, DType::f32);
  return with_powers(x, smoothing, -1);
}

}  // namespace tensmith
