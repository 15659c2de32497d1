// Matrix products and convolutions in which both operands are codes.

#include <string_view>

#include "frontend/onnx/operands.h"
#include "frontend/onnx/operators/quantization.h"
#include "frontend/onnx/operators/windows.h"
#include "ir/error.h"
#include "ops/narrow.h"
#include "ops/ops.h"

namespace tensmith::onnx {
namespace {

using namespace ops;

// Its methods take scales or zero points, and make them broadcast to the sums. A vector operand
// stays a matrix until `result`.
class CodeProduct {
 public:
  CodeProduct(Value a, Value b) : has_rows_(a.rank() > 1), has_columns_(b.rank() > 1) {
    require_rank_from(a, 1);
    require_rank_from(b, 1);
    a_ = with_rank(a, 2);
    b_ = has_columns_ ? b : unsqueeze(b, 1);
  }

  Value per_row(Value factor) const { return per_line(factor, a_, -1); }
  Value per_column(Value factor) const { return per_line(factor, b_, -2); }

  // i32, or f32 for codes that are floats.
  Value sums(Value a_zero, Value b_zero) const {
    a_zero = per_row(a_zero);
    b_zero = per_column(b_zero);
    if (!is_narrow(a_.dtype()) && !is_narrow(b_.dtype())) {
      return integer_matmul(a_, a_zero, b_, b_zero);
    }
    const Value one = full(a_.graph(), {}, 1.0);
    const Value left = dequantize(a_, {one, a_zero}, DType::f32);
    return matmul(left, dequantize(b_, {one, b_zero}, DType::f32));
  }

  Value result(Value y) const {
    if (!has_rows_) y = squeeze(y, {-2});
    return has_columns_ ? y : squeeze(y, {-1});
  }

 private:
  static Value per_line(Value factor, Value matrix, int64_t depth_axis) {
    constexpr std::string_view kRole = "a scale or zero point";
    if (factor.rank() < 2) return per_slice(factor, matrix, -3 - depth_axis, kRole);
    return align_to(factor, with_size(matrix.shape(), matrix.rank() + depth_axis, 1));
  }

  Value a_, b_;
  bool has_rows_, has_columns_;
};

Value lower_matmul_integer(Operation& op) {
  const Value a = codes_input(op, 0);
  const Value b = codes_input(op, 1);
  const CodeProduct product(a, b);
  return product.result(
      product.sums(zero_point_input(op, 2, a.dtype()), zero_point_input(op, 3, b.dtype())));
}
ONNX_OP(MatMulInteger, lower_matmul_integer);

Value lower_quantized_matmul(Operation& op) {
  const auto codes = [&](size_t position) {
    const Value x = op.input(position);
    return is_narrow_float(x.dtype()) ? x : codes_input(op, position);
  };
  const Value a = codes(0);
  const Value b = codes(3);
  const CodeProduct product(a, b);
  const Value sums =
      product.sums(zero_point_input(op, 2, a.dtype()), zero_point_input(op, 5, b.dtype()));
  const Value scale = product.per_row(scale_input(op, 1)) * product.per_column(scale_input(op, 4));
  const Value ratio = scale / product.per_row(scale_input(op, 6));
  return product.result(to_codes(to(sums, DType::f32) * ratio, product.per_row(codes(7))));
}
ONNX_OP(QLinearMatMul, lower_quantized_matmul);

// The input at `b_zero` is followed by an optional bias.
Value matmul_to_float(Operation& op, Value a, const Scaling& a_scaling, size_t b_scale,
                      size_t b_zero) {
  const Value b = codes_input(op, 1);
  const CodeProduct product(a, b);
  const Value sums = product.sums(a_scaling.zero_point, zero_point_input(op, b_zero, b.dtype()));
  Value y = to(sums, DType::f32) *
            (product.per_row(a_scaling.scale) * product.per_column(scale_input(op, b_scale)));
  if (const OptionalValue bias = op.optional_input(b_zero + 1)) {
    y = y + conform(to(*bias, DType::f32), {y.size(-1)}, "a bias");
  }
  return product.result(to(y, op.input(b_scale).dtype()));
}

ONNX_EXTENSION(MatMulIntegerToFloat, [](Operation& op) {
  const Value a = codes_input(op, 0);
  return matmul_to_float(op, a, {scale_input(op, 2), zero_point_input(op, 4, a.dtype())}, 3, 5);
});
ONNX_EXTENSION(DynamicQuantizeMatMul, [](Operation& op) {
  const Scaling scaling = fit_scaling(float_input(op));
  return matmul_to_float(op, quantize(op.input(0), scaling), scaling, 2, 3);
});

Value lower_quantized_gemm(Operation& op) {
  const auto matrix = [&](size_t position, const std::string& transposed) {
    const Value x = codes_input(op, position);
    if (x.rank() != 2) fail("expected a matrix, but got ", to_string(x.type()));
    return op.flag(transposed) ? transpose(x, 0, 1) : x;
  };
  const Value a = matrix(0, "transA");
  const Value b = matrix(3, "transB");
  const CodeProduct product(a, b);
  const Scaling a_scaling = tensor_scaling(op, 1, a.dtype());
  Value sums = product.sums(a_scaling.zero_point, zero_point_input(op, 5, b.dtype()));
  if (const OptionalValue addend = op.optional_input(6)) {
    sums = sums + align_to(of_one_type({sums, *addend})[1], sums.shape());
  }
  const Value scale =
      a_scaling.scale * product.per_column(scale_input(op, 4)) * op.number("alpha", 1);
  if (!op.optional_input(7)) return to(sums, DType::f32) * scale;
  const Scaling y = tensor_scaling(op, 7, op.optional_input(8).value_or(a).dtype());
  return to_codes(to(sums, DType::f32) * (scale / y.scale), y.zero_point);
}
ONNX_EXTENSION(QGemm, lower_quantized_gemm);

// The positions are those of the two zero points.
Value convolve_codes(Operation& op, Value x, size_t x_zero, Value weight, size_t weight_zero) {
  const prims::ConvolutionGeometry geometry =
      window_geometry(op, x, convolution_kernel(op, x, weight));
  return integer_convolve(
      x, as_scalar(zero_point_input(op, x_zero, x.dtype()), "the input's zero point"), weight,
      per_slice(zero_point_input(op, weight_zero, weight.dtype()), weight, 0, "a zero point"),
      geometry, op.integer("group", 1));
}

ONNX_OP(ConvInteger, [](Operation& op) {
  return convolve_codes(op, codes_input(op, 0), 2, codes_input(op, 1), 3);
});

Value lower_quantized_conv(Operation& op) {
  const int64_t channels = op.flag("channels_last") ? -1 : 1;
  require_rank_from(op.input(0), 3);
  const Value x = movedim(codes_input(op, 0), {channels}, {1});
  Value sums = convolve_codes(op, x, 2, codes_input(op, 3), 5);
  if (const OptionalValue bias = op.optional_input(8)) {
    const Value vector = conform(of_one_type({sums, *bias})[1], {sums.size(1)}, "a bias");
    sums = sums + along_axis(vector, 1, sums.rank());
  }
  const Scaling y = tensor_scaling(op, 6, codes_input(op, 7).dtype());
  const Value scale = as_scalar(scale_input(op, 1), "the input's scale") *
                      per_slice(scale_input(op, 4), sums, 1, "a scale");
  return movedim(to_codes(to(sums, DType::f32) * (scale / y.scale), y.zero_point), {1}, {channels});
}
ONNX_OP(QLinearConv, lower_quantized_conv);
ONNX_EXTENSION(QLinearConv, lower_quantized_conv);

}  // namespace
}  // namespace tensmith::onnx
