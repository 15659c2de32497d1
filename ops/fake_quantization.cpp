// Rounding to the levels of a quantized type and back, for training. The derivative is 1 where the
// level is in range and 0 elsewhere; the scale and the zero point have none.
#include "ir/error.h"
#include "ops/arithmetic.h"
#include "ops/creation.h"
#include "ops/derivatives.h"
#include "ops/logic.h"
#include "ops/promotion.h"
#include "ops/reductions.h"
#include "ops/registration.h"
#include "ops/shapes.h"
#include "ops/views.h"

namespace tensmith::ops {
namespace {

// With the mask of the levels in range. The scale and the zero point broadcast. NaN takes the
// lowest level, and a zero point that is a float is added before the rounding.
Values fake_quantize(Value input, Value scale, Value zero_point, int64_t low, int64_t high) {
  require_float(input, "quantize");
  if (low > high) fail("quant_min ", low, " is above quant_max ", high);
  const Value x = widen(input);
  scale = detach(to(scale, DType::f32));
  const Value zero = detach(to(zero_point, DType::f32));
  const Value steps = detach(x) * (1 / scale);
  const Value level = is_float(zero_point.dtype()) ? round(steps + zero) : round(steps) + zero;
  const Value in_range = (level >= low) & (level <= high);
  const Value bounded = to(where(level >= low, minimum(level, high), low), DType::f32);
  return {to(with_derivative_of(where(in_range, x, 0), to((bounded - zero) * scale, x.dtype())),
             input.dtype()),
          in_range};
}

Values fake_quantize_by_numbers(Value x, double scale, int64_t zero_point, int64_t low,
                                int64_t high) {
  if (zero_point < low || zero_point > high) {
    fail("the zero point ", zero_point, " is not between ", low, " and ", high);
  }
  const Value step = full(x.graph(), {}, scale, DType::f32);
  return fake_quantize(x, step, full(x.graph(), {}, zero_point), low, high);
}

Values fake_quantize_by_tensors(Value x, Value scale, Value zero_point, int64_t low, int64_t high) {
  scale = reshape(scale, {});
  return fake_quantize(x, scale, reshape(to(zero_point, DType::i64), {}), low, high);
}

Values fake_quantize_by_channel(Value x, Value scale, Value zero_point, int64_t dim, int64_t low,
                                int64_t high) {
  const int64_t axis = existing_axis(x, dim);
  scale = along_axis(conform(scale, {x.size(axis)}, "scales"), axis, x.rank());
  zero_point = along_axis(conform(zero_point, {x.size(axis)}, "zero points"), axis, x.rank());
  if (!is_float(zero_point.dtype())) {
    require_all((zero_point >= low) & (zero_point <= high),
                [&] { return concat("a zero point is not between ", low, " and ", high); });
  }
  return fake_quantize(x, scale, zero_point, low, high);
}

// The same function, without its mask.
template <auto function>
constexpr auto kWithoutMask = []<class... Parameters>(Values (*)(Parameters...)) {
  return +[](Parameters... arguments) { return function(arguments...)[0]; };
}(function);

#define LEVELS ", int quant_min, int quant_max)"
#define BY_NUMBERS "(Tensor self, float scale, int zero_point" LEVELS
#define BY_TENSORS "(Tensor self, Tensor scale, Tensor zero_point"
ATEN_OP(kWithoutMask<fake_quantize_by_numbers>, "fake_quantize_per_tensor_affine" BY_NUMBERS);
ATEN_OP(fake_quantize_by_numbers,
        "fake_quantize_per_tensor_affine_cachemask" BY_NUMBERS " -> (Tensor, Tensor)");
ATEN_OP(kWithoutMask<fake_quantize_by_tensors>,
        "fake_quantize_per_tensor_affine.tensor_qparams" BY_TENSORS LEVELS);
ATEN_OP(
    [](Value x, Value scale, Value zero_point, Value enabled, int64_t low, int64_t high) {
      const Values results = fake_quantize_by_tensors(x, scale, zero_point, low, high);
      const Value is_off = eq(reshape(enabled, {}), 0);
      return Values{where(is_off, x, results[0]), is_off | results[1]};
    },
    "_fake_quantize_per_tensor_affine_cachemask_tensor_qparams" BY_TENSORS
    ", Tensor fake_quant_enabled" LEVELS " -> (Tensor, Tensor)");
ATEN_OP(kWithoutMask<fake_quantize_by_channel>,
        "fake_quantize_per_channel_affine" BY_TENSORS ", int axis" LEVELS);
ATEN_OP(fake_quantize_by_channel, "fake_quantize_per_channel_affine_cachemask" BY_TENSORS
                                  ", int axis" LEVELS " -> (Tensor, Tensor)");

}  // namespace
}  // namespace tensmith::ops
