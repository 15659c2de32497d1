// The backward operators that get a saved result in place of the input, so that differentiating the
// forward operator cannot give them. frontend/aten/backward.cpp derives all the others.
#include <algorithm>

#include "ir/error.h"
#include "ops/complex.h"
#include "ops/ops.h"
#include "ops/registration.h"

namespace tensmith::ops {
namespace {

Value from_saved(Value gradient, Value saved, absl::FunctionRef<Value(Value, Value)> formula) {
  return promoted(Promotion::common, {gradient, saved},
                  [&](const Values& v) { return formula(v[0], v[1]); });
}

Value sigmoid_backward(Value gradient, Value output) {
  return from_saved(gradient, output, [](Value g, Value y) { return g * conj(y * (1 - y)); });
}
ATEN_OP(sigmoid_backward, "sigmoid_backward(Tensor grad_output, Tensor output)");

Value tanh_backward(Value gradient, Value output) {
  return from_saved(gradient, output, [](Value g, Value y) { return g * conj(1 - y * y); });
}
ATEN_OP(tanh_backward, "tanh_backward(Tensor grad_output, Tensor output)");

Value threshold_backward(Value gradient, Value input_or_output, const Scalar& threshold) {
  return from_saved(gradient, input_or_output,
                    [&](Value g, Value x) { return where(x <= threshold, 0, g); });
}
ATEN_OP(threshold_backward,
        "threshold_backward(Tensor grad_output, Tensor self, Scalar threshold)");

Value leaky_relu_backward(Value gradient, Value saved, const Scalar& slope, bool is_result) {
  if (is_result && slope.number() < 0) fail("a negative slope needs the input, not the result");
  return from_saved(gradient, saved, [&](Value g, Value x) { return where(x > 0, g, g * slope); });
}
ATEN_OP(leaky_relu_backward,
        "leaky_relu_backward(Tensor grad_output, Tensor self, Scalar negative_slope, bool "
        "self_is_result)");

Value rrelu_backward(Value gradient, Value saved, Value noise, const Scalar& lower,
                     const Scalar& upper, bool training, bool is_result) {
  if (training) return gradient * noise;
  return leaky_relu_backward(gradient, saved, (lower.number() + upper.number()) / 2, is_result);
}
ATEN_OP(rrelu_backward,
        "rrelu_with_noise_backward(Tensor grad_output, Tensor self, Tensor noise, Scalar lower, "
        "Scalar upper, bool training, bool self_is_result)");

Value elu_backward(Value gradient, const Scalar& alpha, const Scalar& scale,
                   const Scalar& input_scale, bool is_result, Value saved) {
  if (is_result && alpha.number() < 0) fail("a negative alpha needs the input, not the result");
  const double depth = alpha.number() * scale.number();
  return from_saved(gradient, saved, [&](Value g, Value x) {
    const Value height = is_result ? x + depth : exp(minimum(x, 0) * input_scale) * depth;
    return g * where(x <= 0, height * input_scale, scale);
  });
}
ATEN_OP(elu_backward,
        "elu_backward(Tensor grad_output, Scalar alpha, Scalar scale, Scalar input_scale, bool "
        "is_result, Tensor self_or_result)");

Value softmax_backward(Value gradient, Value output, int64_t dim, DType dtype) {
  const auto formula = [&](Value g, Value y) { return y * (g - sum(g * y, {dim}, true)); };
  return to(from_saved(gradient, output, formula), dtype);
}
ATEN_OP(
    softmax_backward,
    "_softmax_backward_data(Tensor grad_output, Tensor output, int dim, ScalarType input_dtype)");

Value log_softmax_backward(Value gradient, Value output, int64_t dim, DType dtype) {
  const auto formula = [&](Value g, Value y) { return g - exp(y) * sum(g, {dim}, true); };
  return to(from_saved(gradient, output, formula), dtype);
}
ATEN_OP(log_softmax_backward,
        "_log_softmax_backward_data(Tensor grad_output, Tensor output, int dim, ScalarType "
        "input_dtype)");

ATEN_OP([](Value gradient, Value mask,
           double scale) { return to(widen(gradient) * mask * scale, gradient.dtype()); },
        "native_dropout_backward(Tensor grad_output, Tensor mask, float scale)");
ATEN_OP([](Value gradient, Value mask) { return gradient * mask; },
        "fake_quantize_per_tensor_affine_cachemask_backward(Tensor grad, Tensor mask)",
        "fake_quantize_per_channel_affine_cachemask_backward(Tensor grad, Tensor mask)");

// Each element of the gradient goes to the position that its index names.
Value return_to_positions(Value gradient, int64_t dim, Value indices, const Shape& shape) {
  return scatter_add(zeros(gradient.graph(), shape, gradient.dtype()), dim, indices, gradient);
}
ATEN_OP([](Value gradient, Value x, Value indices,
           int64_t dim) { return return_to_positions(gradient, dim, indices, x.shape()); },
        "cummaxmin_backward(Tensor grad, Tensor input, Tensor indices, int dim)");

Value selection_backward(Value gradient, int64_t dim, Value indices, const Shape& shape,
                         bool keepdim) {
  if (keepdim || shape.empty()) return return_to_positions(gradient, dim, indices, shape);
  return return_to_positions(unsqueeze(gradient, dim), dim, unsqueeze(indices, dim), shape);
}
ATEN_OP(selection_backward,
        "value_selecting_reduction_backward(Tensor grad, int dim, Tensor indices, SymInt[] sizes, "
        "bool keepdim)");

// Step t of the padded sequence has batch_sizes[t] packed rows, and zeros after them.
Value packed_backward(Value gradient, Shape shape, Value batch_sizes, bool batch_first) {
  if (shape.size() < 2) fail("a padded sequence needs 2 axes, but has ", to_string(shape));
  if (batch_first) std::swap(shape[0], shape[1]);
  const Value counts = unsqueeze(resize_storage(batch_sizes, {shape[0]}), 1);
  const Value member = arange(gradient.graph(), 0, shape[1]);
  const Value rows = where(member < counts, cumsum(counts, 0) - counts + member, gradient.size(0));
  const Value blank = zeros(gradient.graph(), with_size(gradient.shape(), 0, 1), gradient.dtype());
  return transpose(take_axis(cat({gradient, blank}, 0), 0, rows), 0, batch_first ? 1 : 0);
}
ATEN_OP(packed_backward,
        "_pack_padded_sequence_backward(Tensor grad, SymInt[] input_size, Tensor batch_sizes, bool "
        "batch_first)");

template <int64_t rank>
Value pooled_backward(Value gradient, Value x, Value indices) {
  const Value planes = return_to_positions(flatten(gradient, -rank), -1, flatten(indices, -rank),
                                           flatten(x, -rank).shape());
  return reshape(planes, x.shape());
}
ATEN_OP(pooled_backward<2>,
        "adaptive_max_pool2d_backward(Tensor grad_output, Tensor self, Tensor indices)");
ATEN_OP(pooled_backward<3>,
        "adaptive_max_pool3d_backward(Tensor grad_output, Tensor self, Tensor indices)");

template <int64_t rank>
Value max_pool_backward(Value gradient, Value x, const Exprs& /*kernel*/, const Exprs& /*stride*/,
                        const Exprs& /*padding*/, const Exprs& /*dilation*/, bool /*ceil_mode*/,
                        Value indices) {
  return pooled_backward<rank>(gradient, x, indices);
}
ATEN_OP(max_pool_backward<2>,
        "max_pool2d_with_indices_backward(Tensor grad_output, Tensor self, int[2] kernel_size, "
        "int[2] stride, int[2] padding, int[2] dilation, bool ceil_mode, Tensor indices)");
ATEN_OP(max_pool_backward<3>,
        "max_pool3d_with_indices_backward(Tensor grad_output, Tensor self, int[3] kernel_size, "
        "int[3] stride, int[3] padding, int[3] dilation, bool ceil_mode, Tensor indices)");

template <int64_t rank>
Value fractional_pool_backward(Value gradient, Value x, const Exprs& /*kernel*/,
                               const Exprs& /*sizes*/, Value indices) {
  return pooled_backward<rank>(gradient, x, indices);
}
ATEN_OP(fractional_pool_backward<2>,
        "fractional_max_pool2d_backward(Tensor grad_output, Tensor self, int[2] kernel_size, "
        "int[2] output_size, Tensor indices)");
ATEN_OP(fractional_pool_backward<3>,
        "fractional_max_pool3d_backward(Tensor grad_output, Tensor self, int[3] kernel_size, "
        "int[3] output_size, Tensor indices)");

// The normalisations keep their statistics, but not the epsilon that went into them.
struct SavedStatistics {
  Value mean, inverse_deviation;
  Ints axes;  // that they were taken over
};

// The gradients of the input, and of a weight and a bias, which have the input's rank.
Values normalization_gradients(Value gradient, Value x, const SavedStatistics& saved,
                               Value weight) {
  const Value seed = widen(gradient);
  const Value standard = (widen(x) - saved.mean) * saved.inverse_deviation;
  const Value pull = seed * weight;
  const Value inner =
      pull - mean(pull, saved.axes, true) - standard * mean(pull * standard, saved.axes, true);
  return {to(inner * saved.inverse_deviation, x.dtype()),
          to(sum_to_shape(seed * standard, weight.shape()), weight.dtype()),
          to(sum_to_shape(seed, weight.shape()), weight.dtype())};
}

Value weight_or_ones(const OptionalValue& weight, Value x, const Shape& shape) {
  return weight ? reshape(*weight, shape) : ones(x.graph(), shape, x.dtype());
}

Values with_parameter_shape(Values gradients, const Shape& shape) {
  for (Value& gradient : std::span(gradients).subspan(1)) gradient = reshape(gradient, shape);
  return gradients;
}

Values layer_norm_backward(Value gradient, Value x, const Shape& shape, Value means, Value inverses,
                           const OptionalValue& weight, const OptionalValue& /*bias*/,
                           const Ints& /*wanted*/) {
  const int64_t first = x.rank() - std::ssize(shape);
  if (first < 0) fail("cannot normalize ", to_string(x.type()), " over ", to_string(shape));
  const Shape rows = with_sizes(x, first, x.rank(), Shape(shape.size(), 1));
  const SavedStatistics saved{reshape(means, rows), reshape(inverses, rows),
                              axis_range(first, x.rank())};
  const Value scale = weight_or_ones(weight, x, with_sizes(x, 0, first, Shape(first, 1)));
  return with_parameter_shape(normalization_gradients(gradient, x, saved, scale), shape);
}
ATEN_OP(layer_norm_backward,
        "native_layer_norm_backward(Tensor grad_out, Tensor input, SymInt[] normalized_shape, "
        "Tensor mean, Tensor rstd, Tensor? weight, Tensor? bias, bool[3] output_mask) -> (Tensor, "
        "Tensor, Tensor)");

Values group_norm_backward(Value gradient, Value x, Value means, Value inverses,
                           const OptionalValue& weight, const Expr& batch, const Expr& channels,
                           const Expr& pixels, int64_t groups, const Ints& /*wanted*/) {
  require_positive({groups}, "number of groups");
  const Shape grouped = {batch, groups, floor_div(channels, groups), pixels};
  const Shape rows = {batch, groups, 1, 1};
  Values gradients =
      normalization_gradients(reshape(gradient, grouped), reshape(x, grouped),
                              {reshape(means, rows), reshape(inverses, rows), {2, 3}},
                              weight_or_ones(weight, x, {1, groups, grouped[2], 1}));
  gradients[0] = reshape(gradients[0], x.shape());
  return with_parameter_shape(gradients, {channels});
}
ATEN_OP(group_norm_backward,
        "native_group_norm_backward(Tensor grad_out, Tensor input, Tensor mean, Tensor rstd, "
        "Tensor? weight, SymInt N, SymInt C, SymInt HxW, int group, bool[3] output_mask) -> "
        "(Tensor, Tensor, Tensor)");

Values batch_norm_backward(Value gradient, Value x, const OptionalValue& weight,
                           const OptionalValue& running_mean, const OptionalValue& running_variance,
                           const OptionalValue& batch_mean, const OptionalValue& batch_inverse,
                           bool training, double eps, const Ints& /*wanted*/) {
  const OptionalValue& center = training ? batch_mean : running_mean;
  const OptionalValue& spread = training ? batch_inverse : running_variance;
  if (!center || !spread) fail("the gradient of a batch norm needs the statistics that it used");
  const Expr channels = x.size(existing_axis(x, 1));
  const Shape shape = with_size(Shape(x.rank(), 1), 1, channels);
  Ints axes = axis_range(0, x.rank());
  std::erase(axes, 1);
  const Value scale = weight_or_ones(weight, x, shape);
  const Value inverse = reshape(training ? *spread : rsqrt(widen(*spread) + eps), shape);
  const Value seed = widen(gradient);
  const Value centered = widen(x) - reshape(*center, shape);
  // The weight is constant along the axes, so two sums serve all three gradients.
  const Value of_bias = sum(seed, axes, true);
  const Value of_weight = sum(seed * centered, axes, true) * inverse;
  Value inner = seed;
  if (training) {
    const Scalar count(product(with_size(x.shape(), 1, 1)));
    inner = seed - of_bias / count - centered * (of_weight * inverse / count);
  }
  return with_parameter_shape({to(inner * (inverse * scale), x.dtype()),
                               to(of_weight, scale.dtype()), to(of_bias, scale.dtype())},
                              {channels});
}
ATEN_OP(batch_norm_backward,
        "native_batch_norm_backward(Tensor grad_out, Tensor input, Tensor? weight, Tensor? "
        "running_mean, Tensor? running_var, Tensor? save_mean, Tensor? save_invstd, bool train, "
        "float eps, bool[3] output_mask) -> (Tensor, Tensor, Tensor)");
ATEN_OP(
    [](Value gradient, Value x, Value weight, const OptionalValue& running_mean,
       const OptionalValue& running_variance, const OptionalValue& batch_mean,
       const OptionalValue& batch_inverse, bool training, double eps, const Ints& wanted,
       Value /*reserve*/) {
      return batch_norm_backward(gradient, x, weight, running_mean, running_variance, batch_mean,
                                 batch_inverse, training, eps, wanted);
    },
    "batch_norm_backward(Tensor grad_out, Tensor input, Tensor weight, Tensor? running_mean, "
    "Tensor? running_var, Tensor? save_mean, Tensor? save_var, bool update, float eps, bool[3] "
    "output_mask, Tensor reserve) -> (Tensor, Tensor, Tensor)");

}  // namespace
}  // namespace tensmith::ops
