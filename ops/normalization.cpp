#include "ops/normalization.h"

#include <limits>

#include "ir/error.h"
#include "ops/arithmetic.h"
#include "ops/creation.h"
#include "ops/promotion.h"
#include "ops/reductions.h"
#include "ops/registration.h"
#include "ops/shapes.h"
#include "ops/transcendental.h"
#include "ops/views.h"

namespace tensmith::ops {
namespace {

// All in the compute type. The statistics keep their axes.
struct Standardized {
  Value values, mean, inverse_deviation;
};

Standardized standardize(Value x, const Ints& axes, double eps) {
  require_float(x, "normalize");
  x = widen(x);
  Value center = mean(x, axes, true);
  Value inverse = rsqrt(mean(square(x - center), axes, true) + eps);
  return {(x - center) * inverse, center, inverse};
}

Ints last_axes(Value x, const Shape& shape) {
  int64_t first = x.rank() - std::ssize(shape);
  if (shape.empty() || first < 0) {
    fail("cannot normalize ", to_string(x.type()), " over the shape ", to_string(shape));
  }
  conform(x, with_sizes(x, first, x.rank(), shape), "an input");
  return axis_range(first, x.rank());
}

Value affine(Value x, OptionalValue weight, OptionalValue bias) {
  if (weight) x = x * align_to(to(*weight, x.dtype()), x.shape());
  return bias ? x + align_to(to(*bias, x.dtype()), x.shape()) : x;
}

Expr channels_of(Value x) {
  if (x.rank() < 2) fail("cannot normalize ", to_string(x.type()), ": it has no axis of channels");
  return x.size(1);
}

Value channel_vector(Value vector, Value x) {
  return conform(to(vector, widen(x).dtype()), {channels_of(x)}, "a vector");
}

Value channel_affine(Value x, OptionalValue weight, OptionalValue bias) {
  if (weight) weight = along_axis(channel_vector(*weight, x), 1, x.rank());
  if (bias) bias = along_axis(channel_vector(*bias, x), 1, x.rank());
  return affine(x, weight, bias);
}

Values native_layer_norm(Value x, const Shape& shape, OptionalValue weight, OptionalValue bias,
                         double eps) {
  Standardized result = standardize(x, last_axes(x, shape), eps);
  DType statistics = weight.value_or(bias.value_or(x)).dtype();
  return {to(affine(result.values, weight, bias), x.dtype()), to(result.mean, statistics),
          to(result.inverse_deviation, statistics)};
}
ATEN_OP(native_layer_norm,
        "native_layer_norm(Tensor input, SymInt[] normalized_shape, Tensor? weight, Tensor? bias, "
        "float eps) -> (Tensor, Tensor, Tensor)");

// The mean and the inverse deviation are [N, groups].
Values group_statistics(Value x, int64_t groups, OptionalValue weight, OptionalValue bias,
                        double eps) {
  require_positive({groups}, "number of groups");
  Value grouped = unflatten(x, 1, {groups, floor_div(channels_of(x), groups)});
  Standardized result = standardize(grouped, axis_range(2, grouped.rank()), eps);
  DType statistics = weight.value_or(bias.value_or(x)).dtype();
  return {to(channel_affine(reshape(result.values, x.shape()), weight, bias), x.dtype()),
          to(flatten(result.mean, 1), statistics),
          to(flatten(result.inverse_deviation, 1), statistics)};
}
ATEN_OP(
    [](Value x, OptionalValue weight, OptionalValue bias, const Expr& /*N*/, const Expr& /*C*/,
       const Expr& /*HxW*/, int64_t groups,
       double eps) { return group_statistics(x, groups, weight, bias, eps); },
    "native_group_norm(Tensor input, Tensor? weight, Tensor? bias, SymInt N, SymInt C, SymInt HxW, "
    "int group, float eps) -> (Tensor, Tensor, Tensor)");

Value normalize_batch(Value x, OptionalValue weight, OptionalValue bias, double eps) {
  channels_of(x);
  Ints axes = axis_range(1, x.rank());
  axes[0] = 0;
  return to(channel_affine(standardize(x, axes, eps).values, weight, bias), x.dtype());
}

// `measure` normalizes by the input's own statistics.
template <auto measure>
Value stored_or_measured(Value x, OptionalValue weight, OptionalValue bias, OptionalValue mean,
                         OptionalValue variance, bool training, double /*momentum*/, double eps) {
  if (training && !mean && !variance) return measure(x, weight, bias, eps);
  if (training) {
    fail(
        "cannot update running statistics, as a model in training mode does: call eval() on the "
        "model before exporting it");
  }
  if (!mean || !variance) fail("cannot normalize in evaluation mode without running statistics");
  return batch_norm(x, weight, bias, *mean, *variance, eps);
}
ATEN_OP(stored_or_measured<normalize_batch>,
        "batch_norm(Tensor input, Tensor? weight, Tensor? bias, Tensor? running_mean, "
        "Tensor? running_var, bool training, float momentum, float eps, bool cudnn_enabled)");
ATEN_OP(
    stored_or_measured<instance_norm>,
    "instance_norm(Tensor input, Tensor? weight, Tensor? bias, Tensor? running_mean, "
    "Tensor? running_var, bool use_input_stats, float momentum, float eps, bool cudnn_enabled)");

// The saved statistics are empty outside training.
Values native_batch_norm(Value x, OptionalValue weight, OptionalValue bias, Value mean,
                         Value variance, double /*momentum*/, double eps) {
  Value saved = zeros(x.graph(), {0}, mean.dtype());
  return {batch_norm(x, weight, bias, mean, variance, eps), saved, saved};
}
ATEN_OP(native_batch_norm,
        "_native_batch_norm_legit_no_training(Tensor input, Tensor? weight, Tensor? bias, "
        "Tensor running_mean, Tensor running_var, float momentum, float eps)");

// The norm is over every axis but `dim`. Here -1 is not the last axis, but none.
Value weight_norm(Value direction, Value length, int64_t dim) {
  Ints axes = axis_range(0, direction.rank());
  if (dim != -1) std::erase(axes, existing_axis(direction, dim));
  return direction *
         (length / (axes.empty() ? abs(direction) : vector_norm(direction, 2, axes, true)));
}
ATEN_OP(weight_norm, "_weight_norm(Tensor v, Tensor g, int dim=0)");

Value dropout(Value x, double probability, bool training) {
  if (training && probability != 0) {
    fail(
        "cannot drop out elements at random, as a model in training mode does: call eval() on the "
        "model before exporting it");
  }
  return x;
}
ATEN_OP(dropout, "dropout(Tensor input, float p, bool train)",
        "feature_dropout(Tensor input, float p, bool train)",
        "alpha_dropout(Tensor input, float p, bool train)",
        "feature_alpha_dropout(Tensor input, float p, bool train)");

}  // namespace

Value layer_norm(Value x, const Shape& shape, OptionalValue weight, OptionalValue bias,
                 double eps) {
  return native_layer_norm(x, shape, weight, bias, eps)[0];
}
ATEN_OP(layer_norm,
        "layer_norm(Tensor input, SymInt[] normalized_shape, Tensor? weight=None, "
        "Tensor? bias=None, float eps=1e-05, bool cudnn_enable=True)");

Value rms_norm(Value x, const Shape& shape, OptionalValue weight, std::optional<double> eps) {
  require_float(x, "normalize");
  double epsilon = eps.value_or(x.dtype() == DType::f64 ? std::numeric_limits<double>::epsilon()
                                                        : std::numeric_limits<float>::epsilon());
  return in_float(x, [&](Value x) {
    return affine(x * rsqrt(mean(square(x), last_axes(x, shape), true) + epsilon), weight, {});
  });
}
ATEN_OP(rms_norm,
        "rms_norm(Tensor input, SymInt[] normalized_shape, Tensor? weight=None, float? eps=None)");

Value group_norm(Value x, int64_t groups, OptionalValue weight, OptionalValue bias, double eps) {
  return group_statistics(x, groups, weight, bias, eps)[0];
}
ATEN_OP(group_norm,
        "group_norm(Tensor input, int num_groups, Tensor? weight=None, Tensor? bias=None, "
        "float eps=1e-05, bool cudnn_enabled=True)");

Value batch_norm(Value x, OptionalValue weight, OptionalValue bias, Value running_mean,
                 Value running_variance, double eps) {
  require_float(x, "normalize");
  Value scale = rsqrt(channel_vector(running_variance, x) + eps);
  if (weight) scale = scale * channel_vector(*weight, x);
  Value offset = channel_vector(running_mean, x) * scale;
  Value shift = bias ? channel_vector(*bias, x) - offset : -offset;
  return to(channel_affine(widen(x), scale, shift), x.dtype());
}

Value instance_norm(Value x, OptionalValue weight, OptionalValue bias, double eps) {
  if (x.rank() < 3) fail("cannot normalize ", to_string(x.type()), ": it has no spatial axis");
  Value standardized = standardize(x, axis_range(2, x.rank()), eps).values;
  return to(channel_affine(standardized, weight, bias), x.dtype());
}

}  // namespace tensmith::ops
