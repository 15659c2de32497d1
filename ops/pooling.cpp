#include "ops/pooling.h"

#include "ir/builder.h"
#include "ir/error.h"
#include "ops/arithmetic.h"
#include "ops/creation.h"
#include "ops/derivatives.h"
#include "ops/logic.h"
#include "ops/movement.h"
#include "ops/promotion.h"
#include "ops/reductions.h"
#include "ops/registration.h"
#include "ops/shapes.h"
#include "ops/views.h"

namespace tensmith::ops {
namespace {

// For a derivative, each maximum comes from the first element that has its value.
class MaxPoolRule {
 public:
  explicit MaxPoolRule(const Application& at)
      : x_(at.operands[0]),
        geometry_{at.attributes.ints("kernel"),    at.attributes.ints("strides"),
                  at.attributes.ints("dilations"), at.attributes.exprs("low"),
                  at.attributes.exprs("high"),     at.attributes.integer("ceil_mode") != 0},
        count_(geometry_.kernel.size()),
        positions_(flat_positions(x_, count_)) {
    if (provably_less_equal(positions_.type().element_count(), highest(DType::i32).integer())) {
      positions_ = to(positions_, DType::i32);
    }
    const Value values = sliding_windows(x_, geometry_, -infinity, -infinity);
    const Value found = eq(values, with_window_axes(at.results[0])) | isnan(values);
    const Scalar nowhere = highest(positions_.dtype());
    sources_ = reduce(
        Prim::amin, where(found, sliding_windows(positions_, geometry_, nowhere, nowhere), nowhere),
        window_axes(count_), false);
  }

  Value tangent(Value dx) const {
    const Value chosen =
        eq(sliding_windows(positions_, geometry_, -1, -1), with_window_axes(sources_));
    return sum(where(chosen, sliding_windows(dx, geometry_, 0, 0), 0), window_axes(count_));
  }

  // Each element asks the few windows that cover it, so nothing is scattered. The sum is taken
  // channels last, as the convolutions around a pool store their tensors.
  Value gradient(Value dy) const {
    const Value chosen = eq(covering(sources_, -1), with_window_axes(positions_));
    const Value terms = where(chosen, covering(dy, 0), 0);
    const int64_t channel = first_pooled_axis(x_, count_) - 1;
    if (channel < 0) return sum(terms, window_axes(count_));
    return movedim(sum(movedim(terms, {channel}, {x_.rank() - 1}), window_axes(count_)), {-1},
                   {channel});
  }

 private:
  Value with_window_axes(Value x) const { return reshape(x, join(x.shape(), Shape(count_, 1))); }

  // For each element of the input, a value for each window that may cover it, on appended axes.
  Value covering(Value pooled, const Scalar& fill) const {
    const int64_t first = first_pooled_axis(x_, count_);
    Shape terms;
    Exprs low;
    Exprs high;
    for (size_t i = 0; i < count_; ++i) {
      const int64_t axis = first + static_cast<int64_t>(i);
      const int64_t stride = geometry_.strides[i];
      terms.push_back(ceil_div((geometry_.kernel[i] - 1) * geometry_.dilations[i] + 1, stride));
      low.push_back(terms[i] - 1);
      high.push_back(
          max(ceil_div(geometry_.low[i] + x_.size(axis), stride) - pooled.size(axis), 0));
    }
    pooled = prims::window(pad_last_axes(pooled, fill, low, high), axis_range(first, x_.rank()),
                           terms, Ints(count_, 1), Ints(count_, 1));
    for (int64_t axis = first; axis < x_.rank(); ++axis) {
      pooled = repeat_interleave(pooled, geometry_.strides[axis - first], axis);
      pooled = prims::slice_axis(pooled, axis, geometry_.low[axis - first], x_.size(axis));
    }
    return pooled;
  }

  Value x_;
  PoolGeometry geometry_;
  size_t count_;
  Value positions_, sources_;
};
DERIVATIVE(
    "max_pool",
    [](const Application& at, const Tangents& tangents) {
      return Tangents{MaxPoolRule(at).tangent(only(tangents))};
    },
    [](const Application& at, const Tangents& cotangents, const std::vector<bool>& /*wanted*/) {
      return Tangents{MaxPoolRule(at).gradient(only(cotangents))};
    });

// PyTorch's operators, which differ only in the number of pooled axes.
template <int64_t rank>
struct Pool {
  static Value max(Value x, const Ints& kernel, const Ints& stride, const Ints& padding,
                   const Ints& dilation, bool ceil_mode) {
    return max_pool(x, symmetric_pooling(rank, kernel, stride, padding, dilation, ceil_mode));
  }

  static Values locate(Value x, const Ints& kernel, const Ints& stride, const Ints& padding,
                       const Ints& dilation, bool ceil_mode) {
    PoolGeometry geometry = symmetric_pooling(rank, kernel, stride, padding, dilation, ceil_mode);
    return {max_pool(x, geometry), max_pool_positions(x, geometry)};
  }

  static Value average(Value x, const Ints& kernel, const Ints& stride, const Ints& padding,
                       bool ceil_mode, bool count_include_pad, std::optional<int64_t> divisor) {
    return avg_pool(x, symmetric_pooling(rank, kernel, stride, padding, {1}, ceil_mode),
                    count_include_pad, divisor);
  }
};

#define WINDOW(n) \
  "(Tensor self, int[" #n "] kernel_size, int[" #n "] stride=[], int[" #n "] padding=0, "
#define MAX_POOL(n) WINDOW(n) "int[" #n "] dilation=1, bool ceil_mode=False)"
#define AVG_POOL(n) WINDOW(n) "bool ceil_mode=False, bool count_include_pad=True"
ATEN_OP(Pool<1>::max, "max_pool1d" MAX_POOL(1));
ATEN_OP(Pool<2>::max, "max_pool2d" MAX_POOL(2));
ATEN_OP(Pool<3>::max, "max_pool3d" MAX_POOL(3));
ATEN_OP(Pool<1>::locate, "max_pool1d_with_indices" MAX_POOL(1) " -> (Tensor, Tensor)");
ATEN_OP(Pool<2>::locate, "max_pool2d_with_indices" MAX_POOL(2) " -> (Tensor, Tensor)");
ATEN_OP(Pool<3>::locate, "max_pool3d_with_indices" MAX_POOL(3) " -> (Tensor, Tensor)");
ATEN_OP(
    [](Value x, const Ints& kernel, const Ints& stride, const Ints& padding, bool ceil_mode,
       bool count_include_pad) {
      return Pool<1>::average(x, kernel, stride, padding, ceil_mode, count_include_pad, {});
    },
    "avg_pool1d" AVG_POOL(1) ")");
ATEN_OP(Pool<2>::average, "avg_pool2d" AVG_POOL(2) ", int? divisor_override=None)");
ATEN_OP(Pool<3>::average, "avg_pool3d" AVG_POOL(3) ", int? divisor_override=None)");

}  // namespace

Value max_pool(Value x, const PoolGeometry& geometry) {
  Scalar fill = lowest(x.dtype());
  const auto pool = [&](Value x) {
    Value all = sliding_windows(x, geometry, fill, fill);
    return reduce(Prim::amax, all, window_axes(geometry.kernel.size()), false);
  };
  const Attributes attributes = {{"kernel", to_exprs(geometry.kernel)},
                                 {"strides", to_exprs(geometry.strides)},
                                 {"dilations", to_exprs(geometry.dilations)},
                                 {"low", geometry.low},
                                 {"high", geometry.high},
                                 {"ceil_mode", Expr(geometry.ceil_mode ? 1 : 0)}};
  return to(with_derivative("max_pool", widen(x), pool, attributes), x.dtype());
}

Value max_pool_positions(Value x, const PoolGeometry& geometry) {
  const size_t rank = geometry.kernel.size();
  const Scalar fill = lowest(x.dtype());
  return locate_maxima(sliding_windows(x, geometry, fill, fill),
                       sliding_windows(flat_positions(x, rank), geometry, -1, -1), rank);
}

Value avg_pool(Value x, const PoolGeometry& geometry, bool count_include_pad,
               std::optional<int64_t> divisor) {
  if (divisor == 0) fail("the divisor of an average cannot be 0");
  size_t rank = geometry.kernel.size();
  auto pooled_sum = [&](Value x, const Scalar& fill) {
    return reduce(Prim::sum, sliding_windows(x, geometry, fill, 0), window_axes(rank), false);
  };
  Value sums = pooled_sum(widen(x), 0);
  Operand count = divisor.value_or(product(to_exprs(geometry.kernel)).constant());
  bool padded = join(geometry.low, geometry.high) != Exprs(2 * rank, 0);
  if (!divisor && (geometry.ceil_mode || (padded && !count_include_pad))) {
    Shape plane = sizes_between(x, first_pooled_axis(x, rank), x.rank());
    count = pooled_sum(ones(x.graph(), plane, sums.dtype()), count_include_pad);
  }
  return is_float(x.dtype()) ? to(sums / count, x.dtype()) : trunc_divide(sums, count);
}

}  // namespace tensmith::ops
