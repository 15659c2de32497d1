// The operators with which PyTorch and torchao find scales and zero points for a tensor.
#include <limits>
#include <string>

#include "ir/error.h"
#include "ops/code_blocks.h"
#include "ops/derivatives.h"
#include "ops/ops.h"
#include "ops/registration.h"

namespace tensmith::ops {
namespace {

// A scale that is off by a bit changes codes, and a kernel may multiply by a constant's reciprocal.
Value divided_exactly(Value x, double divisor) {
  return to(to(x, DType::f64) / divisor, x.dtype());
}

double steps_between(const Bounds& levels) { return static_cast<double>(levels.high - levels.low); }

Value symmetric_scale(const CodeBlocks::Range& range, const Bounds& levels) {
  return divided_exactly(maximum(-range.low, range.high), steps_between(levels) / 2);
}

Value asymmetric_scale(const CodeBlocks::Range& range, const Bounds& levels) {
  return divided_exactly(range.high - range.low, steps_between(levels));
}

// The way through the codes' type shows whoever dequantizes that the zero points fit it.
Value as_zero_points(Value level, const Bounds& levels, DType codes, DType dtype) {
  return to(to(clamp(level, levels.low, levels.high), codes), dtype);
}

template <bool is_symmetric>
Values choose_for_tensor(Value x, int64_t low, int64_t high, double epsilon, DType dtype) {
  const Bounds levels = stated_levels(dtype, low, high);
  const CodeBlocks::Range range = CodeBlocks::tokens(flatten(x)).range_of(flatten(x), true);
  const Value exact = (is_symmetric ? symmetric_scale : asymmetric_scale)(range, levels);
  const Value scale = maximum(to(exact, DType::f32), epsilon);
  return {to(scale, DType::f64),
          is_symmetric ? full_like(scale, dtype == DType::u8 ? 128 : 0, DType::i64)
                       : as_zero_points(low - round(range.low / scale), levels, dtype, DType::i64)};
}
#define CHOOSE "quantized_decomposed::choose_qparams"
#define FOR_TENSOR \
  ".tensor(Tensor input, int quant_min, int quant_max, float eps, ScalarType dtype)"
ATEN_OP(choose_for_tensor<false>, CHOOSE FOR_TENSOR);
ATEN_OP(choose_for_tensor<true>, CHOOSE "_symmetric" FOR_TENSOR);

// In the types that PyTorch records, which are wider than those of eager mode.
Values choose_for_tokens(Value x, DType dtype) {
  if (dtype != DType::i8) fail("tokens are quantized to i8, not to ", to_string(dtype));
  constexpr double kLeastPeak = 1e-5;
  const auto [low, high] = CodeBlocks::tokens(x).range_of(x, true);
  const Value peak = to(maximum(-low, high), x.dtype() == DType::f16 ? DType::f32 : x.dtype());
  const Value scale = divided_exactly(maximum(peak, kLeastPeak), INT8_MAX);
  return {to(scale, DType::f64), full_like(scale, 0, DType::i64)};
}
#define FOR_TOKENS "(Tensor input, ScalarType dtype)"
ATEN_OP(choose_for_tokens, CHOOSE "_per_token" FOR_TOKENS);

// The zero point comes from the end of the range that rounds less.
Values choose_asymmetric_for_tokens(Value x, DType /*dtype*/) {
  const Bounds levels = range_of_codes(DType::i8);
  const CodeBlocks::Range range = CodeBlocks::tokens(x).range_of(x, true);
  const Value scale =
      maximum(asymmetric_scale(range, levels), double{std::numeric_limits<float>::epsilon()});
  const Value low = range.low / scale;
  const Value high = range.high / scale;
  const Value level =
      where((levels.low + low) + (levels.high + high) > 0, levels.low - low, levels.high - high);
  return {to(scale, DType::f64), as_zero_points(round(level), levels, DType::i8, DType::i64)};
}
ATEN_OP(choose_asymmetric_for_tokens, CHOOSE "_per_token_asymmetric" FOR_TOKENS,
        "quantized_decomposed::_choose_qparams_per_token_asymmetric_impl" FOR_TOKENS);

Value mapped_scale(const std::string& mapping, const CodeBlocks::Range& range,
                   const Bounds& levels) {
  if (mapping == "ASYMMETRIC") return asymmetric_scale(range, levels);
  if (mapping == "SYMMETRIC") return symmetric_scale(range, levels);
  if (mapping != "SYMMETRIC_NO_CLIPPING_ERR") fail("there is no mapping type '", mapping, "'");
  const Value below = divided_exactly(range.low, static_cast<double>(levels.low));
  const Value above = divided_exactly(range.high, static_cast<double>(levels.high));
  return where(below > above, below, above);
}

Values choose_affine(Value x, const std::string& mapping, const Exprs& block, DType codes,
                     const OptionalScalar& low, const OptionalScalar& high,
                     std::optional<double> epsilon, OptionalDType scale_dtype,
                     OptionalDType zero_dtype, bool keepdim) {
  const Bounds levels = stated_levels(codes, low, high);
  const CodeBlocks::Range range = CodeBlocks(x, block).range_of(detach(x), keepdim);
  const double least_normal = x.dtype() == DType::f16 ? 0x1p-14 : std::numeric_limits<float>::min();
  const Value scale = maximum(mapped_scale(mapping, range, levels), epsilon.value_or(least_normal));
  return {to(scale, scale_dtype.value_or(x.dtype())),
          mapping == "ASYMMETRIC"
              ? as_zero_points(levels.low - round(range.low / scale), levels, codes,
                               zero_dtype.value_or(DType::i32))
              : full_like(scale, (levels.low + levels.high + 1) / 2, zero_dtype)};
}
ATEN_OP(choose_affine,
        "torchao::choose_qparams_affine(Tensor? input, str mapping_type, SymInt[] block_size, "
        "ScalarType target_dtype, Scalar? quant_min=None, Scalar? quant_max=None, float? eps=None, "
        "ScalarType? scale_dtype=None, ScalarType? zero_point_dtype=None, bool keepdim=False)");

}  // namespace
}  // namespace tensmith::ops
