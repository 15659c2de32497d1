// Losses that ask for a margin between scores or distances. At the margin the derivative is 0.
#include "ir/builder.h"
#include "ir/error.h"
#include "ops/arithmetic.h"
#include "ops/creation.h"
#include "ops/derivatives.h"
#include "ops/indexing.h"
#include "ops/logic.h"
#include "ops/losses.h"
#include "ops/norms.h"
#include "ops/promotion.h"
#include "ops/reductions.h"
#include "ops/registration.h"
#include "ops/shapes.h"
#include "ops/transcendental.h"
#include "ops/views.h"

namespace tensmith::ops {
namespace {

Value hinge(Value x) { return clamp_strictly(x, 0, {}); }

// In the scalar kernels of the losses over classes, NaN counts as within the margin.
Value hinge_without_nan(Value x) { return where(x > 0, x, 0); }

Value reduce_to_type(Value losses, int64_t reduction, DType dtype) {
  return to(reduce_losses(losses, reduction_of(reduction)), dtype);
}

void require_equal_ranks(const Values& tensors) {
  for (const Value tensor : tensors) {
    if (tensor.rank() != tensors[0].rank()) {
      fail("expected tensors of one rank, but got ", to_string(tensors[0].type()), " and ",
           to_string(tensor.type()));
    }
  }
}

Value margin_ranking_loss(Value first, Value second, Value target, double margin,
                          int64_t reduction) {
  require_equal_ranks({first, second, target});
  return reduce_to_type(hinge(-widen(target) * (widen(first) - widen(second)) + margin), reduction,
                        float_type(result_type({first, second, target})));
}
ATEN_OP(margin_ranking_loss,
        "margin_ranking_loss(Tensor input1, Tensor input2, Tensor target, float margin=0.0, "
        "int reduction=1)");

// A target that is neither 1 nor -1 has both terms.
Value hinge_embedding_loss(Value input, Value target, double margin, int64_t reduction) {
  require_float(input, "take the loss of");
  const Value x = widen(input);
  const Value apart = hinge(margin - x);
  const Value losses = where(ne(target, 1), apart, 0) + where(ne(target, -1), x, 0);
  return reduce_to_type(losses, reduction, input.dtype());
}
ATEN_OP(hinge_embedding_loss,
        "hinge_embedding_loss(Tensor self, Tensor target, float margin=1.0, int reduction=1)");

Value cosine_embedding_loss(Value first, Value second, Value target, double margin,
                            int64_t reduction) {
  constexpr double kEpsilon = 1e-12;
  const int64_t axis = target.rank();
  if (axis > 1 || first.rank() != axis + 1 || second.rank() != axis + 1) {
    fail("expected two vectors and one target, or two matrices and a vector of targets, but got ",
         to_string(first.type()), ", ", to_string(second.type()), " and ",
         to_string(target.type()));
  }
  const auto dot = [&](Value a, Value b) { return sum(widen(a) * widen(b), {axis}); };
  const Value cosine =
      dot(first, second) / sqrt((dot(first, first) + kEpsilon) * (dot(second, second) + kEpsilon));
  const Value losses =
      where(eq(target, 1), 1 - cosine, 0) + where(eq(target, -1), hinge(cosine - margin), 0);
  return reduce_to_type(losses, reduction, float_type(result_type({first, second})));
}
ATEN_OP(cosine_embedding_loss,
        "cosine_embedding_loss(Tensor input1, Tensor input2, Tensor target, float margin=0.0, "
        "int reduction=1)");

Value triplet_margin_loss(Value anchor, Value positive, Value negative, double margin, double order,
                          double eps, bool swap, int64_t reduction) {
  require_equal_ranks({anchor, positive, negative});
  const auto distance = [&](Value a, Value b) {
    return pairwise_distance(widen(a), widen(b), order, eps);
  };
  Value apart = distance(anchor, negative);
  if (swap) apart = minimum(apart, distance(positive, negative));
  return reduce_to_type(hinge(margin + distance(anchor, positive) - apart), reduction,
                        real_type(float_type(result_type({anchor, positive, negative}))));
}
ATEN_OP(triplet_margin_loss,
        "triplet_margin_loss(Tensor anchor, Tensor positive, Tensor negative, float margin=1.0, "
        "float p=2.0, float eps=1e-06, bool swap=False, int reduction=1)");

// As [samples, classes], in the compute type.
Value class_scores(Value input, Value target) {
  require_float(input, "take the loss of");
  if (!is_integer(target.dtype())) {
    fail("the targets must be class indices, but are ", to_string(target.type()));
  }
  const Value x = with_rank(widen(input), 2);
  require(x.graph(), x.rank() == 2 ? is_at_most(1, x.size(1)) : 0, [&] {
    return concat("expected a vector or a matrix of scores, but got ", to_string(input.type()));
  });
  return x;
}

Value multi_margin_loss(Value input, Value target, const Scalar& power, const Scalar& margin,
                        OptionalValue weight, int64_t reduction) {
  if (!power.equals(1) && !power.equals(2)) fail("the p of multi_margin_loss must be 1 or 2");
  const Value x = class_scores(input, target);
  const Value classes = unsqueeze(conform(with_rank(target, 1), {x.size(0)}, "the targets"), 1);
  const Value excess = hinge_without_nan(margin - gather(x, 1, classes) + x);
  const Value is_other = ne(prims::positions(x.graph(), x.shape(), 1), classes);
  Value losses = sum(where(is_other, power.equals(1) ? excess : square(excess), 0), {1}, true);
  if (weight) {
    const Value weights =
        conform(to(*weight, x.dtype()), {x.size(1)}, "the weights of the classes");
    losses = losses * take_axis(weights, 0, classes);
  }
  return reduce_to_type(reshape(losses / x.size(1), target.shape()), reduction, input.dtype());
}
ATEN_OP(multi_margin_loss,
        "multi_margin_loss(Tensor self, Tensor target, Scalar p=1, Scalar margin=1, "
        "Tensor? weight=None, int reduction=1)");

// Each row of targets lists classes, up to its first -1. Also gives 1 for each listed class. The
// work grows with the longest list, which is bound on each call.
Values multilabel_margin_loss(Value input, Value target, int64_t reduction) {
  const Value x = class_scores(input, target);
  Graph& graph = x.graph();
  const Expr classes = x.size(1);
  const Value lists = conform(with_rank(to(target, DType::i64), 2), x.shape(), "the targets");
  require_all((lists >= -1) & (lists < classes),
              [] { return "a target is out of range: expected a class, or -1 to end the list"; });
  const Value places = prims::positions(graph, x.shape(), 1);
  const Value lengths = reduce(Prim::amin, where(lists < 0, places, classes), {1}, true);
  const Expr longest = largest_size(lengths, {.low = 0, .high = classes.bounds().high});
  const Value is_listed = prims::iota(graph, longest) < lengths;
  const Value listed = where(is_listed, narrow(lists, 1, 0, longest), 0);
  const Value is_target =
      scatter_add(full_like(x, 0, DType::i32), 1, listed, to(is_listed, DType::i32)) > 0;

  const Value excess = hinge_without_nan(1 - unsqueeze(gather(x, 1, listed), 2) + unsqueeze(x, 1));
  const Value counts = unsqueeze(is_listed, 2) & ~unsqueeze(is_target, 1);
  const Value losses = sum(where(counts, excess, 0), {1, 2}) / classes;
  return {reduce_to_type(input.rank() < 2 ? reshape(losses, {}) : losses, reduction, input.dtype()),
          reshape(to(is_target, input.dtype()), target.shape())};
}
ATEN_OP(multilabel_margin_loss,
        "multilabel_margin_loss_forward(Tensor self, Tensor target, int reduction) -> "
        "(Tensor, Tensor)");
ATEN_OP([](Value x, Value target,
           int64_t reduction) { return multilabel_margin_loss(x, target, reduction)[0]; },
        "multilabel_margin_loss(Tensor self, Tensor target, int reduction=1)");

}  // namespace
}  // namespace tensmith::ops
