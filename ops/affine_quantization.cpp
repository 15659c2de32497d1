// The operators that PyTorch's and torchao's quantizers leave in a program. Each rounds as its own
// formula does, since another order of the steps would move some values to the next code.
#include <limits>

#include "ir/error.h"
#include "ir/known_values.h"
#include "ops/code_blocks.h"
#include "ops/narrow.h"
#include "ops/ops.h"
#include "ops/quantization.h"
#include "ops/registration.h"
#include "ops/stored_codes.h"

namespace tensmith::ops {
namespace {

// `levels` has the zero point added.
Value clamped_codes(Value levels, const Operand& low, const Operand& high, DType dtype) {
  require_float(levels, "quantize");
  const Bounds range = range_of_codes(dtype);
  levels = widen(levels);
  if (low.scalar() == nullptr || high.scalar() == nullptr ||
      stated_levels(dtype, *low.scalar(), *high.scalar()) != range) {
    levels = clamp(levels, low, high);
  }
  return to_codes(levels, zeros(levels.graph(), {}, dtype));
}

Value lies_within(Value x, const Bounds& range) {
  return all((to(x, DType::i64) >= range.low) & (to(x, DType::i64) <= range.high));
}

// Of a parameter, it tells only about the present values, if it has any yet.
bool seems_within(Value zero_points, const Bounds& range) {
  if (!is_integer(zero_points.dtype())) return false;
  const auto holds = [&](const Element& element) {
    return covers(range, {.low = std::get<int64_t>(element), .high = std::get<int64_t>(element)});
  };
  if (const std::optional<Element> known = splat_value(zero_points)) return holds(*known);
  const Node& node = node_behind_views(zero_points);
  if (!is_stored_tensor(zero_points)) {
    const DType source = (node.prim == Prim::convert ? node.operands[0] : zero_points).dtype();
    return is_integer(source) && bit_width(source) <= 32 && covers(range, integer_range(source));
  }
  const TensorData& data = node.attributes.data("data");
  for (int64_t i = 0; data.bytes != nullptr && i < data.element_count(); ++i) {
    if (!holds(data.at(i))) return false;
  }
  return true;
}

// The kernels take zero points of the codes' type, and codes of 4 bits where the levels promise
// them. Stored values that break such a promise make the scales NaN, which costs a call nothing.
Value dequantize_blocks(Value codes, const CodeBlocks& blocks, Value scale,
                        const OptionalValue& zero_points, const Bounds& levels, DType dtype) {
  if (!is_float(dtype)) fail("cannot dequantize to ", to_string(dtype));
  Graph& graph = codes.graph();
  Bounds range = range_of_codes(codes.dtype());
  Value zero =
      zero_points ? plain_zero_points(*zero_points) : zeros(graph, scale.shape(), codes.dtype());
  if (bit_width(scale.dtype()) != 16 || !is_float(scale.dtype())) scale = to(scale, DType::f32);
  const auto promise = [&](Value x) {
    const bool must_fit = x.dtype() == codes.dtype() && range == integer_range(x.dtype());
    if (must_fit || splat_value(x) || !is_stored_tensor(x)) return;
    scale = where(lies_within(x, range), scale, not_a_number);
  };
  const Bounds half = integer_range(range.low < 0 ? DType::i4 : DType::u4);
  const bool has_4_bits = bit_width(codes.dtype()) == 8 && is_stored_tensor(codes) &&
                          covers(half, levels) && seems_within(zero, half);
  if (has_4_bits) {
    range = half;
    promise(codes);
  }
  if (seems_within(zero, range)) {
    promise(zero);
    const std::optional<Element> known = splat_value(zero);
    zero =
        known ? prims::full(graph, {codes.dtype(), zero.shape()}, *known) : to(zero, codes.dtype());
  } else {
    zero = to(zero, DType::f32);
    if (bit_width(codes.dtype()) > 8) codes = to(codes, DType::f32);
  }
  return dequantize(codes, {blocks.spread(scale, "scales"), blocks.spread(zero, "zero points")},
                    dtype, has_4_bits ? 4 : 0);
}

Bounds levels_of_codes(Value codes, DType dtype, const OptionalScalar& low,
                       const OptionalScalar& high) {
  if (codes.dtype() != dtype) {
    fail("expected codes of ", to_string(dtype), ", but got ", to_string(codes.type()));
  }
  return stated_levels(dtype, low, high);
}

// A number, or the one element of a tensor.
Operand single(const Operand& operand) {
  return operand.tensor() != nullptr ? Operand(reshape(*operand.tensor(), {})) : operand;
}

Value quantize_per_tensor(Value x, const Operand& scale, const Operand& zero_point,
                          const Operand& low, const Operand& high, DType dtype) {
  require_float(x, "quantize");
  const Value inverse = 1 / single(scale).to_tensor(x.graph(), DType::f64);
  const Value steps = round(to(x, DType::f32) * to(inverse, DType::f32));
  return clamped_codes(steps + single(zero_point).to_tensor(x.graph(), DType::f32), single(low),
                       single(high), dtype);
}

Value dequantize_per_tensor(Value codes, const Operand& scale, const Operand& zero_point,
                            const Operand& low, const Operand& high, DType dtype,
                            OptionalDType out_dtype) {
  Graph& graph = codes.graph();
  const auto bound = [](const Operand& level) {
    return level.scalar() != nullptr ? OptionalScalar(*level.scalar()) : std::nullopt;
  };
  const Value zero = zero_point.tensor() != nullptr ? *zero_point.tensor()
                                                    : zero_point.to_tensor(graph, DType::i64);
  return dequantize_blocks(codes, CodeBlocks::whole(codes), scale.to_tensor(graph, DType::f32),
                           zero, levels_of_codes(codes, dtype, bound(low), bound(high)),
                           out_dtype.value_or(DType::f32));
}

#define DECOMPOSED "quantized_decomposed::"
#define CODE_TYPE ", int quant_min, int quant_max, ScalarType dtype"
#define OUT_DTYPE ", *, ScalarType? out_dtype=None)"
#define PER_TENSOR(name, end)                                                                \
  DECOMPOSED name "(Tensor input, float scale, int zero_point" CODE_TYPE end,                \
      DECOMPOSED name ".tensor(Tensor input, Tensor scale, Tensor zero_point" CODE_TYPE end, \
      DECOMPOSED name                                                                        \
      ".tensor2(Tensor input, Tensor scale, Tensor zero_point, Tensor quant_min, Tensor "    \
      "quant_max, "                                                                          \
      "ScalarType dtype" end
ATEN_OP(quantize_per_tensor, PER_TENSOR("quantize_per_tensor", ")"));
ATEN_OP(dequantize_per_tensor, PER_TENSOR("dequantize_per_tensor", OUT_DTYPE));

Value steps_in_blocks(Value x, const CodeBlocks& blocks, Value scales) {
  require_float(x, "quantize");
  return x * blocks.spread(1.0 / scales, "scales");
}

Value quantize_per_channel(Value x, Value scales, Value zero_points, int64_t axis, int64_t low,
                           int64_t high, DType dtype) {
  const CodeBlocks blocks = CodeBlocks::channels(x, axis);
  const Value steps = round(steps_in_blocks(widen(x), blocks, scales));
  return clamped_codes(steps + blocks.spread(zero_points, "zero points"), low, high, dtype);
}
ATEN_OP(quantize_per_channel, DECOMPOSED
        "quantize_per_channel(Tensor input, Tensor scales, Tensor zero_points, "
        "int axis" CODE_TYPE ")");
ATEN_OP(
    [](Value codes, Value scales, OptionalValue zero_points, int64_t axis, int64_t low,
       int64_t high, DType dtype, OptionalDType out_dtype) {
      return dequantize_blocks(codes, CodeBlocks::channels(codes, axis), scales, zero_points,
                               levels_of_codes(codes, dtype, low, high),
                               out_dtype.value_or(DType::f32));
    },
    DECOMPOSED
    "dequantize_per_channel(Tensor input, Tensor scales, Tensor? zero_points, "
    "int axis" CODE_TYPE OUT_DTYPE);

// These add the zero point before they round.
Value quantize_rows(Value x, const CodeBlocks& blocks, Value scales, Value zero_points, int64_t low,
                    int64_t high, DType dtype) {
  const Value levels =
      steps_in_blocks(x, blocks, scales) + blocks.spread(zero_points, "zero points");
  return clamped_codes(levels, low, high, dtype);
}

#define SCALES_OF_ROWS "(Tensor input, Tensor scales, Tensor zero_points" CODE_TYPE
ATEN_OP(
    [](Value x, Value scales, Value zero_points, int64_t low, int64_t high, DType dtype) {
      return quantize_rows(x, CodeBlocks::tokens(x), scales, zero_points, low, high, dtype);
    },
    DECOMPOSED "quantize_per_token" SCALES_OF_ROWS ")");
ATEN_OP(
    [](Value codes, Value scales, Value zero_points, int64_t low, int64_t high, DType dtype,
       DType output_dtype) {
      return dequantize_blocks(codes, CodeBlocks::tokens(codes), scales, zero_points,
                               stated_levels(dtype, low, high), output_dtype);
    },
    DECOMPOSED "dequantize_per_token" SCALES_OF_ROWS ", ScalarType output_dtype)");

ATEN_OP(
    [](Value x, Value scales, Value zero_points, int64_t low, int64_t high, DType dtype,
       int64_t size) {
      return quantize_rows(x, CodeBlocks::groups(x, size), scales, zero_points, low, high, dtype);
    },
    DECOMPOSED "quantize_per_channel_group" SCALES_OF_ROWS ", int group_size)");
ATEN_OP(
    [](Value codes, Value scales, OptionalValue zero_points, int64_t low, int64_t high, DType dtype,
       int64_t size, DType output_dtype) {
      return dequantize_blocks(codes, CodeBlocks::groups(codes, size), scales, zero_points,
                               stated_levels(dtype, low, high), output_dtype);
    },
    DECOMPOSED
    "dequantize_per_channel_group(Tensor input, Tensor scales, Tensor? zero_points" CODE_TYPE
    ", int group_size, ScalarType output_dtype)");

ATEN_OP(to, DECOMPOSED "convert_element_type.no_fuse(Tensor input, ScalarType dtype)");

#define AFFINE_LEVELS ", Scalar? quant_min=None, Scalar? quant_max=None"
#define AFFINE_CODES "(Tensor input, SymInt[] block_size, Tensor scale, Tensor? zero_point, "
Value quantize_affine(Value x, const Exprs& block, Value scale, OptionalValue zero_point,
                      DType dtype, const OptionalScalar& low, const OptionalScalar& high) {
  const CodeBlocks blocks(x, block);
  Value steps = round(steps_in_blocks(x, blocks, scale));
  if (zero_point) steps = steps + blocks.spread(*zero_point, "zero points");
  const Bounds levels = stated_levels(dtype, low, high);
  return clamped_codes(steps, levels.low, levels.high, dtype);
}
ATEN_OP(quantize_affine,
        "torchao::quantize_affine" AFFINE_CODES "ScalarType output_dtype" AFFINE_LEVELS ")");
ATEN_OP(
    [](Value codes, const Exprs& block, Value scale, OptionalValue zero_point, DType dtype,
       const OptionalScalar& low, const OptionalScalar& high, DType output_dtype) {
      return dequantize_blocks(codes, CodeBlocks(codes, block), scale, zero_point,
                               levels_of_codes(codes, dtype, low, high), output_dtype);
    },
    "torchao::dequantize_affine" AFFINE_CODES "ScalarType input_dtype" AFFINE_LEVELS
    ", ScalarType output_dtype=float)");

// The weight holds a row of codes for each output, and each row has a scale.
Value int8_weight_product(Value x, Value codes, Value scales) {
  require_float(x, "multiply");
  const Bounds levels = levels_of_codes(codes, DType::i8, {}, {});
  const Value weight = dequantize_blocks(codes, CodeBlocks::channels(codes, 0), scales, {}, levels,
                                         widen(x).dtype());
  return to(linear(widen(x), weight), x.dtype());
}
ATEN_OP(int8_weight_product, "_weight_int8pack_mm(Tensor self, Tensor mat2, Tensor scales)");

Value int_mm(Value a, Value b) {
  if ((a.dtype() != DType::i8 && a.dtype() != DType::u8) || b.dtype() != DType::i8) {
    fail("_int_mm needs 8-bit integers, not ", to_string(a.type()), " and ", to_string(b.type()));
  }
  return integer_matmul(a, zeros(a.graph(), {}, a.dtype()), b, zeros(a.graph(), {}, b.dtype()));
}
ATEN_OP(int_mm, "_int_mm(Tensor self, Tensor mat2)");

}  // namespace
}  // namespace tensmith::ops
