#include "ops/reductions.h"

#include <algorithm>
#include <limits>

#include "ir/builder.h"
#include "ir/error.h"
#include "ops/arithmetic.h"
#include "ops/complex.h"
#include "ops/creation.h"
#include "ops/derivatives.h"
#include "ops/logic.h"
#include "ops/movement.h"
#include "ops/norms.h"
#include "ops/promotion.h"
#include "ops/registration.h"
#include "ops/shapes.h"
#include "ops/transcendental.h"
#include "ops/views.h"

namespace tensmith::ops {
namespace {

Ints reduced_axes(Value x, const Ints& dims) {
  Ints axes = wrap_axes(dims, x.rank());
  return axes.empty() || x.rank() == 0 ? axis_range(0, x.rank()) : axes;
}

Value drop_axes(Value reduced, const Ints& dims, bool keepdim) {
  return keepdim ? reduced : squeeze(reduced, reduced_axes(reduced, dims));
}

// Sums and products convert to the result's type, and accumulate in its compute type.
Value accumulate(Value x, OptionalDType dtype, absl::FunctionRef<Value(Value)> formula) {
  DType result = dtype.value_or(is_inexact(x.dtype()) ? x.dtype() : DType::i64);
  x = widen(to(x, result));
  return to(formula(result == DType::boolean ? to(x, DType::i64) : x), result);
}

Value extreme(Prim prim, Value x, const Ints& dims, bool keepdim) {
  for (int64_t axis : reduced_axes(x, dims)) {
    require(x.graph(), is_at_most(1, x.size(axis)), [&] {
      return concat("cannot take the ", prim == Prim::amax ? "maximum" : "minimum", " of ",
                    to_string(x.type()), " along axis ", axis, ", which is empty");
    });
  }
  return to(reduce(prim, widen(x), dims, keepdim), x.dtype());
}

Value position_of_extreme(Prim prim, Value x, std::optional<int64_t> dim, bool keepdim) {
  if (!dim || x.rank() == 0) {
    wrap_axis(dim.value_or(0), x.rank());
    Value position = position_of_extreme(prim, flatten(x), 0, false);
    return keepdim ? with_rank(position, x.rank()) : position;
  }
  Value found = eq(x, extreme(prim, x, {*dim}, true));
  if (is_float(x.dtype())) found = found | isnan(x);
  Value positions = prims::positions(x.graph(), x.shape(), existing_axis(x, *dim));
  return reduce(Prim::amin, where(found, positions, highest(DType::i64)), {*dim}, keepdim);
}

// The first extreme alone has a derivative.
Values extreme_and_position(Prim prim, Value x, int64_t dim, bool keepdim) {
  Value value = extreme(prim, x, {dim}, keepdim);
  if (x.rank() > 0) {
    Value positions = prims::positions(x.graph(), x.shape(), existing_axis(x, dim));
    Value chosen = eq(positions, position_of_extreme(prim, x, dim, true));
    value = with_derivative_of(sum(where(chosen, x, 0), {dim}, keepdim), value);
  }
  return {value, position_of_extreme(prim, x, dim, keepdim)};
}

// For u8, as for booleans, the result has the input's type.
Value quantify(Prim prim, Value x, const std::optional<Ints>& dims, bool keepdim) {
  Value truth = to(x, DType::boolean);
  if (!dims || !dims->empty()) truth = reduce(prim, truth, dims.value_or(Ints()), keepdim);
  return x.dtype() == DType::u8 ? to(truth, DType::u8) : truth;
}

Value deviation(Value x, const Ints& dims, const Scalar& correction, bool keepdim) {
  const Value spread = power_flat_at_zero(variance(widen(x), dims, correction, keepdim), 0.5);
  return to(spread, real_type(x.dtype()));
}

// The three ways in which the schemas of var and std give the correction.
template <auto statistic>
struct Overloads {
  static auto whole(Value x, bool unbiased) { return along(x, {}, unbiased, false); }
  static auto along(Value x, const Ints& dims, bool unbiased, bool keepdim) {
    return statistic(x, dims, unbiased ? 1 : 0, keepdim);
  }
  static auto corrected(Value x, const Ints& dims, const std::optional<Scalar>& by, bool keepdim) {
    return statistic(x, dims, by.value_or(1), keepdim);
  }
};

template <auto statistic>
Values with_mean(Value x, const Ints& dims, const Scalar& correction, bool keepdim) {
  return {statistic(x, dims, correction, keepdim), mean(x, dims, keepdim)};
}

#define WHOLE "(Tensor self, bool unbiased=True)"
#define ALONG ".dim(Tensor self, int[1]? dim, bool unbiased=True, bool keepdim=False)"
#define CORRECTED \
  ".correction(Tensor self, int[1]? dim=None, *, Scalar? correction=None, bool keepdim=False)"
ATEN_OP(Overloads<variance>::whole, "var" WHOLE);
ATEN_OP(Overloads<variance>::along, "var" ALONG);
ATEN_OP(Overloads<variance>::corrected, "var" CORRECTED);
ATEN_OP(Overloads<deviation>::whole, "std" WHOLE);
ATEN_OP(Overloads<deviation>::along, "std" ALONG);
ATEN_OP(Overloads<deviation>::corrected, "std" CORRECTED);
ATEN_OP(Overloads<with_mean<variance>>::whole, "var_mean" WHOLE " -> (Tensor, Tensor)");
ATEN_OP(Overloads<with_mean<variance>>::along, "var_mean" ALONG " -> (Tensor, Tensor)");
ATEN_OP(Overloads<with_mean<variance>>::corrected, "var_mean" CORRECTED " -> (Tensor, Tensor)");
ATEN_OP(Overloads<with_mean<deviation>>::whole, "std_mean" WHOLE " -> (Tensor, Tensor)");
ATEN_OP(Overloads<with_mean<deviation>>::along, "std_mean" ALONG " -> (Tensor, Tensor)");
ATEN_OP(Overloads<with_mean<deviation>>::corrected, "std_mean" CORRECTED " -> (Tensor, Tensor)");

Value count_nonzero(Value x, const Ints& dims) { return sum(to(x, DType::boolean), dims); }
ATEN_OP(count_nonzero, "count_nonzero.dim_IntList(Tensor self, int[] dim)",
        "count_nonzero(Tensor self, int? dim=None)");

Value nansum(Value x, const Ints& dims, bool keepdim, OptionalDType dtype) {
  return sum(masked_fill(x, isnan(x), 0), dims, keepdim, dtype);
}
ATEN_OP(nansum,
        "nansum(Tensor self, int[1]? dim=None, bool keepdim=False, *, ScalarType? dtype=None)");

Value nanmean(Value x, const Ints& dims, bool keepdim, OptionalDType dtype) {
  x = to(x, dtype.value_or(x.dtype()));
  require_inexact(x, "take the mean of");
  return in_float(
      x, [&](Value x) { return nansum(x, dims, keepdim, {}) / sum(~isnan(x), dims, keepdim); });
}
ATEN_OP(nanmean,
        "nanmean(Tensor self, int[1]? dim=None, bool keepdim=False, *, ScalarType? dtype=None)");

Values aminmax(Value x, const Ints& dims, bool keepdim) {
  return {amin(x, dims, keepdim), amax(x, dims, keepdim)};
}
ATEN_OP(aminmax, "aminmax(Tensor self, *, int? dim=None, bool keepdim=False) -> (Tensor, Tensor)",
        "_aminmax.dim(Tensor self, int dim, bool keepdim=False) -> (Tensor, Tensor)");
ATEN_OP([](Value x) { return aminmax(x, {}, false); }, "_aminmax(Tensor self) -> (Tensor, Tensor)");

// The exclusive or of the elements as 64-bit numbers. Each of its bits is the parity of a sum.
Value hash_tensor(Value x, const Ints& dims, bool keepdim, int64_t mode) {
  if (mode != 0) fail("hash_tensor has only mode 0, but got ", mode);
  require_real(x, "hash");
  const Value words = is_float(x.dtype()) ? prims::bitcast(to(detach(x), DType::f64), DType::i64)
                                          : to(x, DType::i64);
  const Value places = prims::iota(x.graph(), 64);
  const Value bits = prims::apply(Prim::shift_left, {full_like(places, 1), places});
  Value sums = unsqueeze(words, -1) & bits;
  if (const Ints axes = reduced_axes(x, dims); !axes.empty()) sums = sum(sums, axes, keepdim);
  return to(sum(sums & bits, {-1}), DType::u64);
}
ATEN_OP(hash_tensor, "hash_tensor(Tensor self, int[1] dim=[], *, bool keepdim=False, int mode=0)");

}  // namespace

Expr reduced_count(Value x, const Ints& dims) {
  Expr count = 1;
  for (int64_t axis : reduced_axes(x, dims)) count = count * x.size(axis);
  return count;
}

Value reduce(Prim prim, Value x, const Ints& dims, bool keepdim) {
  Ints axes = reduced_axes(x, dims);
  return axes.empty() ? x : drop_axes(prims::reduce(prim, x, axes), dims, keepdim);
}

Value sum(Value x, const Ints& dims, bool keepdim, OptionalDType dtype) {
  return accumulate(x, dtype, [&](Value x) { return reduce(Prim::sum, x, dims, keepdim); });
}
ATEN_OP(sum,
        "sum.dim_IntList(Tensor self, int[1]? dim, bool keepdim=False, *, ScalarType? dtype=None)");
ATEN_OP([](Value x, OptionalDType dtype) { return sum(x, {}, false, dtype); },
        "sum(Tensor self, *, ScalarType? dtype=None)");

Value sum_to_shape(Value x, const Shape& shape) {
  if (x.rank() > std::ssize(shape)) {
    fail("cannot sum ", to_string(x.type()), " to ", to_string(shape), ": it has more axes");
  }
  Ints axes;
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    if (shape[axis] != x.size(axis)) axes.push_back(axis);
  }
  return axes.empty() ? x : sum(x, axes, true);
}

Value prod(Value x, const Ints& dims, bool keepdim, OptionalDType dtype) {
  return accumulate(x, dtype, [&](Value x) { return reduce(Prim::prod, x, dims, keepdim); });
}
ATEN_OP(prod, "prod.dim_int(Tensor self, int dim, bool keepdim=False, *, ScalarType? dtype=None)");
ATEN_OP([](Value x, OptionalDType dtype) { return prod(x, {}, false, dtype); },
        "prod(Tensor self, *, ScalarType? dtype=None)");

Value cumsum(Value x, int64_t dim, OptionalDType dtype) {
  int64_t axis = wrap_axis(dim, x.rank());
  return accumulate(x, dtype, [&](Value x) { return x.rank() == 0 ? x : prims::cumsum(x, axis); });
}
ATEN_OP(cumsum, "cumsum(Tensor self, int dim, *, ScalarType? dtype=None)");

Value cumprod(Value x, int64_t dim, OptionalDType dtype) {
  int64_t axis = wrap_axis(dim, x.rank());
  return accumulate(x, dtype, [&](Value x) {
    return x.rank() == 0 ? x : prims::running(Prim::cumprod, x, axis);
  });
}
ATEN_OP(cumprod, "cumprod(Tensor self, int dim, *, ScalarType? dtype=None)");

Value mean(Value x, const Ints& dims, bool keepdim, OptionalDType dtype) {
  x = to(x, dtype.value_or(x.dtype()));
  require_inexact(x, "take the mean of");
  return in_float(x, [&](Value x) {
    return drop_axes(sum(x, dims, true) / reduced_count(x, dims), dims, keepdim);
  });
}
ATEN_OP(mean, "mean.dim(Tensor self, int[1]? dim, bool keepdim=False, *, ScalarType? dtype=None)");
ATEN_OP([](Value x, OptionalDType dtype) { return mean(x, {}, false, dtype); },
        "mean(Tensor self, *, ScalarType? dtype=None)");

Value variance(Value x, const Ints& dims, const Scalar& correction, bool keepdim) {
  require_inexact(x, "take the variance of");
  const Value centered = widen(x) - mean(widen(x), dims, true);
  const Value squares =
      sum(is_complex(x.dtype()) ? abs_squared(centered) : square(centered), dims, true);
  const Value count = Scalar(reduced_count(x, dims)).to_tensor(x.graph(), squares.dtype());
  return to(drop_axes(squares / maximum(count - correction, 0), dims, keepdim),
            real_type(x.dtype()));
}

// PyTorch takes the weights from the result, whose phase is wrapped and so rounds differently.
DERIVATIVE("complex_logsumexp", [](const Application& at, const Tangents& tangents) {
  const Value x = at.operands[0];
  const Ints axes = wrap_axes(at.attributes.ints("axes"), x.rank());
  return Tangents{prims::reduce(Prim::sum, only(tangents) * exp(x - at.results[0]), axes)};
});

Value logsumexp(Value x, const Ints& dims, bool keepdim) {
  const auto formula = [&](Value x) {
    Value peak = reduce(Prim::amax, real(x), dims, true);
    Value shift = detach(where(isinf(peak), 0, peak));
    return log(sum(exp(x - shift), dims, true)) + shift;
  };
  if (!is_complex(x.dtype())) {
    return in_float(x, [&](Value x) { return drop_axes(formula(x), dims, keepdim); });
  }
  const Attributes axes = {{"axes", axes_from_end(x, reduced_axes(x, dims))}};
  return drop_axes(with_derivative("complex_logsumexp", x, formula, axes), dims, keepdim);
}
ATEN_OP(logsumexp, "logsumexp(Tensor self, int[1] dim, bool keepdim=False)");

Value shared_among_equals(Value x, Value value) {
  if (!is_float(x.dtype())) return value;
  const Value chosen = eq(x, value) | (isnan(x) & isnan(value));
  return with_derivative_of(to(sum(where(chosen, x, 0)) / sum(chosen), x.dtype()), value);
}

Value amax(Value x, const Ints& dims, bool keepdim) {
  return extreme(Prim::amax, x, dims, keepdim);
}
ATEN_OP(amax, "amax(Tensor self, int[1] dim=[], bool keepdim=False)");
ATEN_OP([](Value x) { return shared_among_equals(x, amax(x)); }, "max(Tensor self)");

Value amin(Value x, const Ints& dims, bool keepdim) {
  return extreme(Prim::amin, x, dims, keepdim);
}
ATEN_OP(amin, "amin(Tensor self, int[1] dim=[], bool keepdim=False)");
ATEN_OP([](Value x) { return shared_among_equals(x, amin(x)); }, "min(Tensor self)");

Value argmax(Value x, std::optional<int64_t> dim, bool keepdim) {
  return position_of_extreme(Prim::amax, x, dim, keepdim);
}
ATEN_OP(argmax, "argmax(Tensor self, int? dim=None, bool keepdim=False)");
ATEN_OP([](Value x, int64_t dim,
           bool keep) { return extreme_and_position(Prim::amax, x, dim, keep); },
        "max.dim(Tensor self, int dim, bool keepdim=False) -> (Tensor, Tensor)");

Value argmin(Value x, std::optional<int64_t> dim, bool keepdim) {
  return position_of_extreme(Prim::amin, x, dim, keepdim);
}
ATEN_OP(argmin, "argmin(Tensor self, int? dim=None, bool keepdim=False)");
ATEN_OP([](Value x, int64_t dim,
           bool keep) { return extreme_and_position(Prim::amin, x, dim, keep); },
        "min.dim(Tensor self, int dim, bool keepdim=False) -> (Tensor, Tensor)");

Value any(Value x, const std::optional<Ints>& dims, bool keepdim) {
  return quantify(Prim::amax, x, dims, keepdim);
}
ATEN_OP(any, "any.dim(Tensor self, int dim, bool keepdim=False)",
        "any.dims(Tensor self, int[]? dim=None, bool keepdim=False)");
ATEN_OP([](Value x) { return any(x); }, "any(Tensor self)", "_is_any_true(Tensor self)");

Value all(Value x, const std::optional<Ints>& dims, bool keepdim) {
  return quantify(Prim::amin, x, dims, keepdim);
}
ATEN_OP(all, "all.dim(Tensor self, int dim, bool keepdim=False)",
        "all.dims(Tensor self, int[]? dim=None, bool keepdim=False)");
ATEN_OP([](Value x) { return all(x); }, "all(Tensor self)", "_is_all_true(Tensor self)");

Expr largest_size(Value counts, Bounds bounds) {
  return prims::bind(maximum(reduce(Prim::amax, to(counts, DType::i64), {}, false), bounds.low),
                     bounds);
}

void require_all(Value conditions, Message message) {
  const Expr verdict = prims::bind(to(all(conditions), DType::i64) - 1, kVerdictBounds);
  require(conditions.graph(), verdict + 1, message);
}

}  // namespace tensmith::ops
