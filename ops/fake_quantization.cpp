// Rounding to the levels of a quantized type and back, for training. The derivative is 1 where the
// level is in range and 0 elsewhere. The scale and the zero point have none, unless they are
// learned.
#include "ops/fake_quantization.h"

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

namespace {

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

Value for_channels(Value vector, Value x, int64_t dim, std::string_view role) {
  const int64_t axis = existing_axis(x, dim);
  return along_axis(conform(vector, {x.size(axis)}, role), axis, x.rank());
}

Values fake_quantize_by_channel(Value x, Value scale, Value zero_point, int64_t dim, int64_t low,
                                int64_t high) {
  scale = for_channels(scale, x, dim, "scales");
  zero_point = for_channels(zero_point, x, dim, "zero points");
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
ATEN_OP(
    [](Value x, Value scales, Value zero_points, int64_t dim, int64_t low, int64_t high) {
      const Value zeros = for_channels(to(zero_points, DType::i32), x, dim, "zero points");
      const Value y = fake_quantize(x, for_channels(scales, x, dim, "scales"), zeros, low, high)[0];
      return where(isnan(x), detach(x), y);
    },
    "quantized_decomposed::fake_quant_per_channel(Tensor input, Tensor scales, Tensor zero_points, "
    "int axis" LEVELS);

// Learned step sizes. The scale and the zero point broadcast to the input.
struct LearnedLevels {
  Value x, scale, zero_point;
  int64_t low, high;
  double gradient_factor;
  bool is_per_tensor;

  Value whole_zero_point() const { return clamp(round(detach(zero_point)), low, high); }

  // Of each result, by its input, its scale and its zero point.
  Values slopes() const {
    const Value input = widen(detach(x));
    const Value step = to(detach(scale), DType::f32);
    // For one zero point, PyTorch's backward pass rounds otherwise than its forward pass.
    const Value zero =
        to(is_per_tensor ? trunc(clamp(detach(zero_point) + 0.5, low, high)) : whole_zero_point(),
           DType::f32);
    const Value level = round(zero + input * (1 / step));
    const Value in_range = (level >= low) & (level <= high);
    const Value offset = where(level >= low, minimum(level, high), low) - zero;
    return {to(in_range, input.dtype()),
            where(in_range, (offset * step - input) * (1 / step), offset) * gradient_factor,
            where(in_range, 0, -step) * gradient_factor};
  }

  Value result() const {
    const Value y = fake_quantize(x, scale, to(whole_zero_point(), DType::i64), low, high)[0];
    const Values slope = slopes();
    return with_derivative_of(
        to(slope[0] * x + slope[1] * scale + slope[2] * zero_point, y.dtype()), y);
  }

  Values gradients(Value cotangent) const {
    const Values slope = slopes();
    const auto total = [&](Value terms, Value like) {
      return to(flatten(sum_to_shape(terms, with_rank(like, x.rank()).shape())), like.dtype());
    };
    return {to(cotangent * slope[0], x.dtype()), total(cotangent * slope[1], scale),
            total(cotangent * slope[2], zero_point)};
  }
};

LearnedLevels learned_per_tensor(Value x, Value scale, Value zero_point, int64_t low, int64_t high,
                                 double factor) {
  return {x, reshape(scale, {}), reshape(zero_point, {}), low, high, factor, true};
}

LearnedLevels learned_per_channel(Value x, Value scale, Value zero_point, int64_t dim, int64_t low,
                                  int64_t high, double factor) {
  scale = for_channels(scale, x, dim, "scales");
  return {x, scale, for_channels(zero_point, x, dim, "zero points"), low, high, factor, false};
}

template <auto describe>
constexpr auto kLearnedForward = []<class... Parameters>(LearnedLevels (*)(Parameters...)) {
  return +[](Parameters... arguments) { return describe(arguments...).result(); };
}(describe);

template <auto describe>
constexpr auto kLearnedBackward = []<class... Parameters>(LearnedLevels (*)(Parameters...)) {
  return +[](Value cotangent, Parameters... arguments) {
    return describe(arguments...).gradients(cotangent);
  };
}(describe);

#define LEARNABLE "_fake_quantize_learnable_per_"
#define LEARNED "Tensor self, Tensor scale, Tensor zero_point"
#define LEARNED_LEVELS ", int quant_min, int quant_max, float grad_factor=1.0)"
ATEN_OP(kLearnedForward<learned_per_tensor>, LEARNABLE "tensor_affine(" LEARNED LEARNED_LEVELS);
ATEN_OP(kLearnedBackward<learned_per_tensor>,
        LEARNABLE "tensor_affine_backward(Tensor grad, " LEARNED LEARNED_LEVELS);
ATEN_OP(kLearnedForward<learned_per_channel>,
        LEARNABLE "channel_affine(" LEARNED ", int axis" LEARNED_LEVELS);
ATEN_OP(kLearnedBackward<learned_per_channel>,
        LEARNABLE "channel_affine_backward(Tensor grad, " LEARNED ", int axis" LEARNED_LEVELS);

}  // namespace
}  // namespace tensmith::ops
