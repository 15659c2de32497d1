#include "ops/normalization.h"

#include <algorithm>
#include <limits>

#include "ir/builder.h"
#include "ir/error.h"
#include "ops/arithmetic.h"
#include "ops/complex.h"
#include "ops/creation.h"
#include "ops/derivatives.h"
#include "ops/hidden_writes.h"
#include "ops/norms.h"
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
  Value values, mean, inverse_deviation, variance;
};

// The weight, which scales the values, has the input's rank.
Standardized standardize(Value x, const Ints& axes, double eps, OptionalValue weight = {}) {
  require_float(x, "normalize");
  Values operands = {widen(x)};
  if (weight) operands.push_back(align_to(to(*weight, operands[0].dtype()), x.shape()));
  const Values results = prims::composite(
      "standardize", operands, {{"axes", axes_from_end(x, axes)}}, [&](const Values& inner) {
        Value center = mean(inner[0], axes, true);
        Value variance = mean(square(inner[0] - center), axes, true);
        Value inverse = rsqrt(variance + eps);
        Value values = (inner[0] - center) * inverse;
        return Values{weight ? values * inner[1] : values, center, inverse, variance};
      });
  return {results[0], results[1], results[2], results[3]};
}

// Two sums and one pass over the input, of which nothing but the statistics is stored. A weight
// that is constant along the axes stays outside the sums, which then give its gradient too.
Tangents standardize_backward(const Application& at, const Tangents& cotangents,
                              const std::vector<bool>& /*wanted*/) {
  const Ints axes = at.attributes.ints("axes");
  const Value x = at.operands[0];
  const Value inverse = at.results[2];
  const Value centered = x - at.results[1];
  const bool weighted = at.operands.size() > 1;
  const bool is_outside = weighted && std::ranges::all_of(axes, [&](int64_t axis) {
                            return at.operands[1].size(axis) == 1;
                          });
  const Values seeds = or_zeros(cotangents, at.results);
  const Value scaled = weighted && !is_outside ? seeds[0] * at.operands[1] : seeds[0];
  const Value scale = is_outside ? inverse * at.operands[1] : inverse;
  const Value moment = sum(scaled * centered, axes, true) * inverse;

  const Expr count = reduced_count(x, axes);
  Value shift = sum(scaled, axes, true) * scale;
  Value slope = moment * inverse * scale;
  if (cotangents[1]) shift = shift - seeds[1];
  if (cotangents[2]) slope = slope + seeds[2] * (inverse * inverse * inverse);
  if (cotangents[3]) slope = slope - 2 * seeds[3];
  Tangents gradients = {scaled * scale - shift / count - centered * (slope / count)};
  if (weighted) {
    const Value terms = is_outside ? moment : seeds[0] * (centered * inverse);
    gradients.emplace_back(sum_to_shape(terms, at.operands[1].shape()));
  }
  return gradients;
}
DERIVATIVE("standardize", .backward = standardize_backward);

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

OptionalValue per_channel(OptionalValue vector, Value x) {
  return vector ? along_axis(channel_vector(*vector, x), 1, x.rank()) : vector;
}

Value channel_affine(Value x, OptionalValue weight, OptionalValue bias) {
  weight = per_channel(weight, x);
  return affine(x, weight, per_channel(bias, x));
}

Values native_layer_norm(Value x, const Shape& shape, OptionalValue weight, OptionalValue bias,
                         double eps) {
  Standardized result = standardize(x, last_axes(x, shape), eps, weight);
  DType statistics = weight.value_or(bias.value_or(x)).dtype();
  return {to(affine(result.values, {}, bias), x.dtype()), to(result.mean, statistics),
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

Ints batch_axes(Value x) {
  channels_of(x);
  Ints axes = axis_range(1, x.rank());
  axes[0] = 0;
  return axes;
}

Ints instance_axes(Value x) {
  if (x.rank() < 3) fail("cannot normalize ", to_string(x.type()), ": it has no spatial axis");
  return axis_range(2, x.rank());
}

// With the mean and the inverse deviation.
Values measure_batch(Value x, OptionalValue weight, OptionalValue bias, double eps) {
  const Standardized result = standardize(x, batch_axes(x), eps, per_channel(weight, x));
  return {to(channel_affine(result.values, {}, bias), x.dtype()),
          to(flatten(result.mean), x.dtype()), to(flatten(result.inverse_deviation), x.dtype())};
}

Value apply_statistics(Value x, OptionalValue weight, OptionalValue bias, OptionalValue mean,
                       OptionalValue variance, double eps) {
  if (!mean || !variance) fail("cannot normalize in evaluation mode without running statistics");
  return batch_norm(x, weight, bias, *mean, *variance, eps);
}

struct Statistics {
  Value mean, variance;
};

enum class Samples : uint8_t { batch, instance };

// Moves running statistics towards the mean and the unbiased variance of `x`. With the
// normalization's `eps`, the two share their work.
Statistics updated_statistics(Value x, const Statistics& running, const Operand& momentum,
                              double eps, Samples samples) {
  const Ints axes = samples == Samples::batch ? batch_axes(x) : instance_axes(x);
  const Expr count = reduced_count(x, axes);
  require(x.graph(), is_less(1, count), [&] {
    return concat("cannot estimate a variance from ", to_string(x.type()),
                  ": training needs more than one value for each channel");
  });
  const Standardized measured = standardize(x, axes, eps);
  const auto blend = [&](Value old, Value current) {
    const Value share = momentum.to_tensor(x.graph(), current.dtype());
    current = detach(mean(flatten(current, 1), {0}));
    return to(channel_vector(old, x) * (1 - share) + current * share, old.dtype());
  };
  return {blend(running.mean, measured.mean),
          blend(running.variance, measured.variance * count / (count - 1))};
}

// With `always_trains`, the schema has no flag before the momentum.
template <Samples samples, bool always_trains = false>
std::vector<HiddenWrite> take_statistics(Graph& graph, const Schema& schema, Arguments& arguments) {
  enum Position : uint8_t { kInput, kMean = 3, kVariance, kTraining };
  const size_t momentum = always_trains ? kTraining : kTraining + 1;
  const Call bound(graph, schema, arguments);
  const auto x = bound.get<Value>(kInput);
  if (!(always_trains || bound.get<bool>(kTraining)) || !bound.get<OptionalValue>(kMean) ||
      x.type().element_count() == 0) {
    return {};
  }
  const Statistics updated =
      updated_statistics(x, {bound.get<Value>(kMean), bound.get<Value>(kVariance)},
                         bound.get<Operand>(momentum), bound.get<double>(momentum + 1), samples);
  arguments[kMean] = arguments[kVariance] = {};
  arguments[momentum] = {0.0};
  return {{kMean, updated.mean}, {kVariance, updated.variance}};
}
HIDDEN_WRITES(take_statistics<Samples::instance>, "aten.instance_norm.default");
HIDDEN_WRITES(take_statistics<Samples::batch>, "aten.batch_norm.default",
              "aten.native_batch_norm.default", "aten._native_batch_norm_legit.default");
HIDDEN_WRITES((take_statistics<Samples::batch, true>), "aten._batch_norm_with_update.default");

// `take_statistics` takes them away.
void require_no_statistics(OptionalValue mean, OptionalValue variance) {
  if (mean || variance) {
    fail(
        "cannot update running statistics in place here: pass none, or use "
        "_native_batch_norm_legit_functional, which gives the new ones");
  }
}

// `measure` normalizes by the input's own statistics.
template <auto measure>
Value stored_or_measured(Value x, OptionalValue weight, OptionalValue bias, OptionalValue mean,
                         OptionalValue variance, bool training, double /*momentum*/, double eps) {
  if (x.type().element_count() == 0) return x;
  if (!training) return apply_statistics(x, weight, bias, mean, variance, eps);
  require_no_statistics(mean, variance);
  return measure(x, weight, bias, eps);
}
ATEN_OP(stored_or_measured<normalize_batch>,
        "batch_norm(Tensor input, Tensor? weight, Tensor? bias, Tensor? running_mean, "
        "Tensor? running_var, bool training, float momentum, float eps, bool cudnn_enabled)");
ATEN_OP(
    stored_or_measured<instance_norm>,
    "instance_norm(Tensor input, Tensor? weight, Tensor? bias, Tensor? running_mean, "
    "Tensor? running_var, bool use_input_stats, float momentum, float eps, bool cudnn_enabled)");

// With the batch's mean and inverse deviation, which are empty outside training.
Values native_batch_norm(Value x, OptionalValue weight, OptionalValue bias, OptionalValue mean,
                         OptionalValue variance, bool training, double /*momentum*/, double eps) {
  if (training) {
    require_no_statistics(mean, variance);
    return measure_batch(x, weight, bias, eps);
  }
  const Value saved = zeros(x.graph(), {0}, x.dtype());
  return {apply_statistics(x, weight, bias, mean, variance, eps), saved, saved};
}

// With the new running statistics too.
Values functional_batch_norm(Value x, OptionalValue weight, OptionalValue bias, Value mean,
                             Value variance, bool training, double momentum, double eps) {
  Values results = training ? measure_batch(x, weight, bias, eps)
                            : native_batch_norm(x, weight, bias, mean, variance, false, 0, eps);
  Statistics running = {mean, variance};
  if (training) running = updated_statistics(x, running, momentum, eps, Samples::batch);
  results.insert(results.end(), {running.mean, running.variance});
  return results;
}

// Some forms give, after the saved statistics, memory that only cuDNN fills.
Values with_reserve(Values results) {
  results.insert(results.begin() + 3, zeros(results[0].graph(), {0}, DType::u8));
  return results;
}

template <auto normalize, bool training, bool reserves, class Stored = OptionalValue>
Values in_fixed_mode(Value x, OptionalValue weight, OptionalValue bias, Stored mean,
                     Stored variance, double momentum, double eps) {
  const Values results = normalize(x, weight, bias, mean, variance, training, momentum, eps);
  return reserves ? with_reserve(results) : results;
}

#define BATCH_NORM(name, statistics, more_results)                \
  name "(Tensor input, Tensor? weight, Tensor? bias, " statistics \
       "float momentum, "                                         \
       "float eps) -> (Tensor, Tensor, Tensor" more_results ")"
#define GIVEN_STATISTICS "Tensor running_mean, Tensor running_var, "
#define OPTIONAL_STATISTICS "Tensor? running_mean, Tensor? running_var, "
#define WRITTEN_STATISTICS "Tensor(a!) running_mean, Tensor(b!) running_var, "
ATEN_OP(native_batch_norm,
        BATCH_NORM("native_batch_norm", OPTIONAL_STATISTICS "bool training, ", ""),
        BATCH_NORM("_native_batch_norm_legit", WRITTEN_STATISTICS "bool training, ", ""));
ATEN_OP(
    [](Value x, OptionalValue weight, OptionalValue bias, bool training, double momentum,
       double eps) { return native_batch_norm(x, weight, bias, {}, {}, training, momentum, eps); },
    BATCH_NORM("_native_batch_norm_legit.no_stats", "bool training, ", ""));
ATEN_OP(in_fixed_mode<native_batch_norm, false, false>,
        BATCH_NORM("_native_batch_norm_legit_no_training", GIVEN_STATISTICS, ""));
ATEN_OP(functional_batch_norm, BATCH_NORM("_native_batch_norm_legit_functional",
                                          GIVEN_STATISTICS "bool training, ", ", Tensor, Tensor"));
ATEN_OP(in_fixed_mode<native_batch_norm, false, true>,
        BATCH_NORM("_batch_norm_no_update", OPTIONAL_STATISTICS, ", Tensor"));
ATEN_OP(in_fixed_mode<native_batch_norm, true, true>,
        BATCH_NORM("_batch_norm_with_update", WRITTEN_STATISTICS, ", Tensor"));
ATEN_OP(in_fixed_mode<functional_batch_norm, true, true, Value>,
        BATCH_NORM("_batch_norm_with_update_functional", GIVEN_STATISTICS,
                   ", Tensor, Tensor, Tensor"));

// With the inverse root of the mean square, in the compute type.
Values fused_rms_norm(Value x, const Shape& shape, OptionalValue weight,
                      std::optional<double> eps) {
  require_inexact(x, "normalize");
  const Value wide = widen(x);
  const double epsilon = eps.value_or(float_epsilon(real_type(wide.dtype())));
  const Value inverse = rsqrt(mean(square(wide), last_axes(x, shape), true) + epsilon);
  return {to(affine(wide * inverse, weight, {}), x.dtype()), inverse};
}
ATEN_OP(fused_rms_norm,
        "_fused_rms_norm(Tensor input, int[] normalized_shape, Tensor? weight, float? eps) -> "
        "(Tensor, Tensor)");

// Here -1 is not the last axis, but none.
Value norm_except_dim(Value x, int64_t order, int64_t dim) {
  if (dim == -1) return vector_norm(x, order);
  Ints axes = axis_range(0, x.rank());
  std::erase(axes, existing_axis(x, dim));
  return axes.empty() ? vector_norm(unsqueeze(x, 1), order, {1})
                      : vector_norm(x, order, axes, true);
}
ATEN_OP(norm_except_dim, "norm_except_dim(Tensor v, int pow=2, int dim=0)");

// With the norms, in the compute type.
Values weight_norm(Value direction, Value length, int64_t dim) {
  const Value norms = norm_except_dim(widen(direction), 2, dim);
  return {to(widen(direction) * (widen(length) / norms), result_type({direction, length})), norms};
}
ATEN_OP(weight_norm, "_weight_norm_interface(Tensor v, Tensor g, int dim=0) -> (Tensor, Tensor)");
ATEN_OP([](Value v, Value g, int64_t dim) { return weight_norm(v, g, dim)[0]; },
        "_weight_norm(Tensor v, Tensor g, int dim=0)");

}  // namespace

Value layer_norm(Value x, const Shape& shape, OptionalValue weight, OptionalValue bias,
                 double eps) {
  return native_layer_norm(x, shape, weight, bias, eps)[0];
}
ATEN_OP(layer_norm,
        "layer_norm(Tensor input, SymInt[] normalized_shape, Tensor? weight=None, "
        "Tensor? bias=None, float eps=1e-05, bool cudnn_enable=True)");

Value rms_norm(Value x, const Shape& shape, OptionalValue weight, std::optional<double> eps) {
  return fused_rms_norm(x, shape, weight, eps)[0];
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

Value normalize_batch(Value x, OptionalValue weight, OptionalValue bias, double eps) {
  return measure_batch(x, weight, bias, eps)[0];
}

Value instance_norm(Value x, OptionalValue weight, OptionalValue bias, double eps) {
  Value standardized = standardize(x, instance_axes(x), eps).values;
  return to(channel_affine(standardized, weight, bias), x.dtype());
}

}  // namespace tensmith::ops
