#include "ops/losses.h"

#include <numbers>

#include "ir/builder.h"
#include "ir/error.h"
#include "ops/activations.h"
#include "ops/arithmetic.h"
#include "ops/complex.h"
#include "ops/creation.h"
#include "ops/derivatives.h"
#include "ops/indexing.h"
#include "ops/logic.h"
#include "ops/products.h"
#include "ops/promotion.h"
#include "ops/reductions.h"
#include "ops/registration.h"
#include "ops/shapes.h"
#include "ops/special.h"
#include "ops/transcendental.h"
#include "ops/views.h"

namespace tensmith::ops {
namespace {

int64_t class_axis(Value x) {
  require_float(x, "take the loss of");
  if (x.rank() == 0) fail("cannot take the loss of ", to_string(x.type()), ": it has no classes");
  return x.rank() == 1 ? 0 : 1;
}

Value class_weights(Value weight, Value x) {
  return conform(to(weight, x.dtype()), {x.size(class_axis(x))}, "the weights of the classes");
}

// A gather of one class for each sample. Its gradient is a comparison, which fuses, not a scatter.
Value pick_class(Value x, Value classes) {
  const int64_t axis = class_axis(x) - x.rank();
  return prims::composite(
      "pick_class", {x, classes}, {{"axis", Expr(axis)}},
      [&](const Values& operands) { return Values{gather(operands[0], axis, operands[1])}; })[0];
}
Tangents pick_class_backward(const Application& at, const Tangents& cotangents,
                             const std::vector<bool>& /*wanted*/) {
  const Value x = at.operands[0];
  const Value classes =
      prims::positions(x.graph(), x.shape(), x.rank() + at.attributes.integer("axis"));
  return {where(eq(classes, at.operands[1]), only(cotangents), 0), std::nullopt};
}
DERIVATIVE("pick_class", .backward = pick_class_backward);

// Class indices, in a shape that keeps the axis of classes.
class Targets {
 public:
  // `x` is in its compute type.
  Targets(Value x, Value target, OptionalValue weight, std::optional<int64_t> ignore_index)
      : shape_(with_sizes(x, class_axis(x), class_axis(x) + 1, {})) {
    if (!is_integer(target.dtype())) {
      fail("the targets must be class indices, but are ", to_string(target.type()));
    }
    if (x.rank() == 1 && target.shape() == Shape{1}) target = reshape(target, {});
    target = unsqueeze(conform(to(target, DType::i64), shape_, "the targets"), class_axis(x));
    counts_ = ignore_index ? ne(target, *ignore_index) : full_like(target, true, DType::boolean);
    classes_ = where(counts_, target, 0);
    weights_ = weight ? take_axis(class_weights(*weight, x), 0, classes_)
                      : full_like(classes_, 1, x.dtype());
  }

  Value pick(Value x) const { return pick_class(x, classes_); }
  Value weights() const { return weights_; }
  Value total_weight() const { return sum(where(counts_, weights_, 0)); }

  Value reduce(Value losses, Reduction reduction) const {
    losses = prims::reshape(where(counts_, losses, 0), shape_);
    return reduction == Reduction::mean ? sum(losses) / total_weight()
                                        : reduce_losses(losses, reduction);
  }

 private:
  Shape shape_;
  Value counts_, classes_, weights_;
};

Value soft_cross_entropy(Value x, Value target, OptionalValue weight, Reduction reduction,
                         double smoothing) {
  const int64_t axis = class_axis(x);
  target = conform(widen(target), x.shape(), "the target probabilities");
  if (smoothing != 0) {
    const Value classes = Scalar(x.size(axis)).to_tensor(x.graph(), target.dtype());
    target = target * (1 - smoothing) + smoothing / classes;
  }
  Value terms = log_softmax(x, axis) * target;
  if (weight) terms = terms * along_axis(class_weights(*weight, x), axis, x.rank());
  return reduce_losses(-sum(terms, {axis}), reduction);
}

#define CLASS_LOSS                                                             \
  "(Tensor self, Tensor target, Tensor? weight=None, int reduction=1, SymInt " \
  "ignore_index=-100"
ATEN_OP(
    [](Value x, Value target, OptionalValue weight, int64_t reduction, int64_t ignored) {
      return nll_loss(x, target, weight, reduction_of(reduction), ignored);
    },
    "nll_loss" CLASS_LOSS ")", "nll_loss2d" CLASS_LOSS ")", "nll_loss_nd" CLASS_LOSS ")");

// With the weight of all samples, which is 0 for a batch that is not reduced.
Values nll_loss_forward(Value x, Value target, OptionalValue weight, int64_t number,
                        int64_t ignored) {
  const Reduction reduction = reduction_of(number);
  const Value total = reduction == Reduction::none && x.rank() > 1
                          ? zeros(x.graph(), {})
                          : Targets(widen(x), target, weight, ignored).total_weight();
  return {nll_loss(x, target, weight, reduction, ignored), to(detach(total), x.dtype())};
}
#define NLL_FORWARD                                                                           \
  "_forward(Tensor self, Tensor target, Tensor? weight, int reduction, SymInt ignore_index) " \
  "-> (Tensor, Tensor)"
ATEN_OP(nll_loss_forward, "nll_loss" NLL_FORWARD, "nll_loss2d" NLL_FORWARD);
ATEN_OP(
    [](Value x, Value target, OptionalValue weight, int64_t reduction, int64_t ignored,
       double smoothing) {
      if (is_float(target.dtype()) && ignored >= 0) {
        fail("cannot ignore a class when the targets are probabilities");
      }
      return cross_entropy(x, target, weight, reduction_of(reduction), ignored, smoothing);
    },
    "cross_entropy_loss" CLASS_LOSS ", float label_smoothing=0.0)");

// The operators of linear_cross_entropy with options. Here the logits are not cut into chunks, and
// gradients are not precomputed: those results are empty.
Value linear_cross_entropy(Value x, Value weight, Value target, OptionalValue bias,
                           OptionalValue class_weights, Reduction reduction, int64_t ignored,
                           double smoothing = 0) {
  const Value logits = linear(widen(x), widen(weight), bias ? widen(*bias) : bias);
  return to(cross_entropy(logits, target, class_weights, reduction, ignored, smoothing), x.dtype());
}
#define CHUNKED_LOSS(suffix)                             \
  "torch_nn::_linear_cross_entropy_batch_chunked" suffix \
  "(Tensor input, Tensor linear_weight, Tensor target, Tensor? linear_bias, Tensor? weight, "
#define CHUNKS "SymInt batch_chunk_size, str acc_policy, ScalarType acc_dtype"
ATEN_OP(
    [](Value x, Value weight, Value target, OptionalValue bias, OptionalValue class_weights,
       int64_t ignored, const Expr& /*chunk*/, const std::string& /*policy*/,
       DType /*accumulator*/) {
      return linear_cross_entropy(x, weight, target, bias, class_weights, Reduction::none, ignored);
    },
    CHUNKED_LOSS("_no_reduction") "SymInt ignore_index, " CHUNKS ")");
ATEN_OP(
    [](Value x, Value weight, Value target, OptionalValue bias, OptionalValue class_weights,
       const std::string& name, int64_t ignored, double smoothing, const Expr& /*chunk*/,
       const std::string& /*policy*/, DType /*accumulator*/, bool /*retains*/, bool /*of_input*/,
       bool /*of_weight*/, bool /*of_bias*/) {
      if (name != "mean" && name != "sum") fail("expected 'mean' or 'sum', but got '", name, "'");
      const Reduction reduction = name == "mean" ? Reduction::mean : Reduction::sum;
      const Value none = zeros(x.graph(), {0, 0}, x.dtype());
      return Values{linear_cross_entropy(x, weight, target, bias, class_weights, reduction, ignored,
                                         smoothing),
                    none, none, flatten(none)};
    },
    CHUNKED_LOSS(
        "") "str reduction, SymInt ignore_index, float label_smoothing, " CHUNKS
            ", bool allow_retain_graph, bool compute_input_grad, bool compute_linear_weight_grad, "
            "bool compute_linear_bias_grad) -> (Tensor, Tensor, Tensor, Tensor)");

// A loss that compares two tensors element by element, in their common compute type.
Value pointwise(Value x, Value target, int64_t reduction,
                absl::FunctionRef<Value(Value, Value)> formula) {
  if (!is_inexact(target.dtype())) require_inexact(x, "take the loss of");
  return promoted(Promotion::common, {x, target}, [&](const Values& operands) {
    return reduce_losses(formula(operands[0], operands[1]), reduction_of(reduction));
  });
}

Value mse_loss(Value input, Value target, int64_t reduction) {
  return pointwise(input, target, reduction, [](Value x, Value y) { return square(x - y); });
}
ATEN_OP(mse_loss, "mse_loss(Tensor self, Tensor target, int reduction=1)");

Value l1_loss(Value input, Value target, int64_t reduction) {
  const Value loss =
      pointwise(input, target, reduction, [](Value x, Value y) { return abs(x - y); });
  return real(loss);
}
ATEN_OP(l1_loss, "l1_loss(Tensor self, Tensor target, int reduction=1)");

// The square never sees a large difference, so the gradient stays finite.
Value huber(Value difference, double delta) {
  const Value is_near = abs(difference) < delta;
  return where(is_near, 0.5 * square(where(is_near, difference, 0)),
               delta * (abs(difference) - (0.5 * delta)));
}

Value huber_loss(Value input, Value target, int64_t reduction, double delta) {
  if (!(delta > 0)) fail("the delta of a Huber loss must be positive, but is ", delta);
  return pointwise(input, target, reduction, [&](Value x, Value y) { return huber(x - y, delta); });
}
ATEN_OP(huber_loss, "huber_loss(Tensor self, Tensor target, int reduction=1, float delta=1.0)");

Value smooth_l1_loss(Value input, Value target, int64_t reduction, double beta) {
  if (!(beta >= 0)) fail("the beta of a smooth L1 loss cannot be negative, but is ", beta);
  if (beta == 0) return l1_loss(input, target, reduction);
  return pointwise(input, target, reduction,
                   [&](Value x, Value y) { return huber(x - y, beta) / beta; });
}
ATEN_OP(smooth_l1_loss,
        "smooth_l1_loss(Tensor self, Tensor target, int reduction=1, float beta=1.0)");

Value soft_margin_loss(Value input, Value target, int64_t reduction) {
  return pointwise(input, to(target, input.dtype()), reduction,
                   [](Value x, Value y) { return log1p(exp(-x * y)); });
}
ATEN_OP(soft_margin_loss, "soft_margin_loss(Tensor self, Tensor target, int reduction=1)");

Value kl_div(Value input, Value target, int64_t reduction, bool log_target) {
  require_float(input, "take the divergence of");
  require_float(target, "take the divergence from");
  return pointwise(input, target, reduction, [&](Value x, Value y) {
    return log_target ? exp(y) * (y - x) : xlogy(y, y) - y * x;
  });
}
ATEN_OP(kl_div, "kl_div(Tensor self, Tensor target, int reduction=1, *, bool log_target=False)");

// In full, it has Stirling's approximation of log(y!) too.
Value poisson_nll_loss(Value input, Value target, bool log_input, bool full, double eps,
                       int64_t reduction) {
  return promoted(Promotion::to_float, {input, target}, [&](const Values& operands) {
    const Value x = operands[0];
    const Value y = operands[1];
    Value losses = log_input ? exp(x) - y * x : x - y * log(x + eps);
    if (full) {
      losses = losses + where(y <= 1, 0, y * log(y) - y + 0.5 * log(2 * std::numbers::pi * y));
    }
    return reduce_losses(losses, reduction_of(reduction));
  });
}
ATEN_OP(poisson_nll_loss,
        "poisson_nll_loss(Tensor input, Tensor target, bool log_input, bool full, float eps, "
        "int reduction)");

Value weighted(Value losses, OptionalValue weight) {
  return weight ? losses * align_to(to(*weight, losses.dtype()), losses.shape()) : losses;
}

// PyTorch bounds the logarithms and, apart from that, the gradient.
Value binary_cross_entropy(Value input, Value target, OptionalValue weight, int64_t reduction) {
  const auto formula = [](const Values& operands) {
    const Value p = operands[0];
    const Value y = operands[1];
    return Values{(y - 1) * maximum(log1p(-p), -100) - y * maximum(log(p), -100)};
  };
  return pointwise(input, target, reduction, [&](Value p, Value y) {
    const Values operands = {p, conform(y, p.shape(), "the targets")};
    require_all((p >= 0) & (p <= 1) & (operands[1] >= 0) & (operands[1] <= 1), [] {
      return "the inputs and targets of binary_cross_entropy must be between 0 and 1";
    });
    return weighted(prims::composite("binary_cross_entropy", operands, {}, formula)[0], weight);
  });
}
ATEN_OP(binary_cross_entropy,
        "binary_cross_entropy(Tensor self, Tensor target, Tensor? weight=None, int reduction=1)");
Tangents binary_cross_entropy_forward(const Application& at, const Tangents& tangents) {
  const Value p = at.operands[0];
  OptionalValue total;
  if (const OptionalValue dp = tangents[0]) {
    total = *dp * ((p - at.operands[1]) / maximum((1.0 - p) * p, 1e-12));
  }
  if (const OptionalValue dy = tangents[1]) {
    total = plus(total, *dy * (log1p(-p) - log(p)));
  }
  return {total};
}
DERIVATIVE("binary_cross_entropy", .forward = binary_cross_entropy_forward);

// Each side of 0 is the whole function, so every derivative is right at 0 too.
Value log_probability(Value x) {
  const Value is_negative = x < 0;
  return where(is_negative, x, 0) - log1p(exp(where(is_negative, x, -x)));
}

Value binary_cross_entropy_with_logits(Value input, Value target, OptionalValue weight,
                                       OptionalValue positive_weight, int64_t reduction) {
  return pointwise(input, target, reduction, [&](Value x, Value y) {
    y = conform(y, x.shape(), "the targets");
    Value log_p = log_probability(x);
    if (positive_weight) {
      log_p = log_p * ((align_to(to(*positive_weight, x.dtype()), x.shape()) - 1) * y + 1);
    }
    return weighted((1.0 - y) * x - log_p, weight);
  });
}
ATEN_OP(binary_cross_entropy_with_logits,
        "binary_cross_entropy_with_logits(Tensor self, Tensor target, Tensor? weight=None, "
        "Tensor? pos_weight=None, int reduction=1)");

}  // namespace

Reduction reduction_of(int64_t number) {
  if (number < 0 || number > 2) fail("a reduction is 0 (none), 1 (mean) or 2 (sum), not ", number);
  return static_cast<Reduction>(number);
}

Value reduce_losses(Value losses, Reduction reduction) {
  if (reduction == Reduction::none) return losses;
  return reduction == Reduction::mean ? mean(losses) : sum(losses);
}

Value nll_loss(Value log_probabilities, Value target, OptionalValue weight, Reduction reduction,
               std::optional<int64_t> ignore_index) {
  const Value x = widen(log_probabilities);
  const Targets targets(x, target, weight, ignore_index);
  return to(targets.reduce(-targets.pick(x) * targets.weights(), reduction),
            log_probabilities.dtype());
}

Value cross_entropy(Value logits, Value target, OptionalValue weight, Reduction reduction,
                    std::optional<int64_t> ignore_index, double label_smoothing) {
  if (!(label_smoothing >= 0 && label_smoothing <= 1)) {
    fail("label smoothing must be between 0 and 1, but is ", label_smoothing);
  }
  const Value x = widen(logits);
  const int64_t axis = class_axis(x);
  if (is_float(target.dtype())) {
    return to(soft_cross_entropy(x, target, weight, reduction, label_smoothing),
              result_type({logits, target}));
  }
  // Only the targets' log-probabilities are computed.
  const Targets targets(x, target, weight, ignore_index);
  const Value peak = reduce(Prim::amax, detach(x), {axis}, true);
  const Value log_total = log(sum(exp(x - peak), {axis}, true));
  Value losses = (log_total - (targets.pick(x) - peak)) * targets.weights();
  if (label_smoothing != 0) {
    Value all = log_total - (x - peak);
    if (weight) all = all * along_axis(class_weights(*weight, x), axis, x.rank());
    losses = losses * (1 - label_smoothing) + mean(all, {axis}, true) * label_smoothing;
  }
  return to(targets.reduce(losses, reduction), logits.dtype());
}

}  // namespace tensmith::ops
