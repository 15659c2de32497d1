#include "ops/scatter_reduce.h"

#include <limits>
#include <string>

#include "ir/builder.h"
#include "ir/error.h"
#include "ops/arithmetic.h"
#include "ops/creation.h"
#include "ops/derivatives.h"
#include "ops/indexing.h"
#include "ops/logic.h"
#include "ops/movement.h"
#include "ops/promotion.h"
#include "ops/reductions.h"
#include "ops/registration.h"
#include "ops/searching.h"
#include "ops/shapes.h"
#include "ops/transcendental.h"
#include "ops/views.h"

namespace tensmith::ops {
namespace {

class ScatterReduction {
 public:
  ScatterReduction(Value x, Value updates, const Values& positions, bool include_self)
      : x_(x), updates_(updates), positions_(positions), include_self_(include_self) {}

  Value total() const { return add_up(start(0), updates_); }

  Value mean() const {
    const Value count =
        add_up(full_like(x_, include_self_, DType::i64), full_like(updates_, 1, DType::i64));
    return is_inexact(x_.dtype()) ? total() / maximum(count, 1)
                                  : floor_divide(total(), maximum(count, 1));
  }

  // The derivative is that of the nonzero factors' product, times that of the zeros'.
  Value product() const {
    const Value base = start(1);
    const Value value = combine(base, updates_, prims::Combine::mul);
    if (!is_inexact(value.dtype())) return value;
    const auto sum_of = [&](const auto& term) { return add_up(term(base), term(updates_)); };
    const auto nonzero = [](Value x) { return where(eq(x, 0), 1, x); };
    const Value logarithm = sum_of([&](Value x) {
      return with_derivative_of(log(nonzero(x) / detach(nonzero(x))), full_like(x, 0));
    });
    const Value count = sum_of([](Value x) { return to(eq(x, 0), DType::i64); });
    const Value single = sum_of([](Value x) { return where(eq(x, 0), x, 0); });
    const Value pair =
        (square(single) - sum_of([](Value x) { return square(where(eq(x, 0), x, 0)); })) / 2;
    const Value of_zeros =
        where(eq(count, 0), 1, where(eq(count, 1), single, where(eq(count, 2), pair, 0)));
    const Value of_others = combine(nonzero(base), nonzero(updates_), prims::Combine::mul);
    return with_derivative_of(of_others * exp(logarithm) * of_zeros, value);
  }

  // Ties share the derivative. As in PyTorch, an element of x counts as one even if it is left out.
  Value extreme(bool greatest) const {
    const Value base = start(greatest ? lowest(x_.dtype()) : highest(x_.dtype()));
    const Value value =
        combine(base, updates_, greatest ? prims::Combine::maximum : prims::Combine::minimum);
    if (!is_float(value.dtype())) return value;
    const Value own = to(eq(x_, value), x_.dtype());
    const Value others = to(eq(updates_, prims::gather(value, positions_)), x_.dtype());
    return with_derivative_of(add_up(start(0) * own, updates_ * others) / add_up(own, others),
                              value);
  }

 private:
  Value start(const Scalar& identity) const {
    if (include_self_) return x_;
    return prims::scatter(x_, full_like(updates_, identity), positions_, prims::Combine::replace);
  }

  Value add_up(Value base, Value updates) const {
    return prims::scatter(base, updates, positions_, prims::Combine::add);
  }

  Value combine(Value base, Value updates, prims::Combine how) const {
    return prims::scatter(detach(base), detach(updates), positions_, how);
  }

  Value x_, updates_;
  const Values& positions_;
  bool include_self_;
};

Value scatter_reduce(Value x, int64_t dim, Value indices, const Operand& source,
                     const std::string& reduction, bool include_self) {
  if (indices.type().element_count() == 0) return x;
  const Values positions = scatter_positions(x, dim, indices);
  return reduce_into(x, scatter_updates(source, x.dtype(), positions[0]), positions, reduction,
                     include_self);
}
ATEN_OP(scatter_reduce,
        "scatter_reduce.two(Tensor self, int dim, Tensor index, Tensor src, str reduce, *, "
        "bool include_self=True)");
ATEN_OP(
    [](Value x, int64_t dim, Value indices, const Operand& source, const std::string& reduction) {
      if (reduction != "add" && reduction != "multiply") {
        fail("expected the reduction 'add' or 'multiply', but got '", reduction, "'");
      }
      return scatter_reduce(x, dim, indices, source, reduction == "add" ? "sum" : "prod", true);
    },
    "scatter.reduce(Tensor self, int dim, Tensor index, Tensor src, *, str reduce)",
    "scatter.value_reduce(Tensor self, int dim, Tensor index, Scalar value, *, str reduce)");

Value index_reduce(Value x, int64_t dim, Value indices, Value source, const std::string& reduction,
                   bool include_self) {
  const Values positions = slice_positions(x, dim, indices);
  return reduce_into(x, conform(with_rank(source, 1), positions[0].shape(), "a source"), positions,
                     reduction, include_self);
}
ATEN_OP(index_reduce,
        "index_reduce(Tensor self, int dim, Tensor index, Tensor source, str reduce, *, "
        "bool include_self=True)");

// The bounds of the segments, along the last axis.
Value segment_bounds(OptionalValue lengths, OptionalValue offsets, const Expr& size, bool unsafe) {
  if (offsets) return to(*offsets, DType::i64);
  if (!lengths) fail("segment_reduce needs lengths or offsets");
  if (!unsafe) {
    require_all(all(*lengths >= 0) & eq(sum(*lengths, {-1}), size), [&] {
      return concat("the lengths of segments must not be negative, and must add up to ",
                    to_string(size));
    });
  }
  return pad(cumsum(*lengths, -1), {1, 0});
}

Value segment_reduce(Value x, const std::string& reduction, OptionalValue lengths,
                     OptionalValue indices, OptionalValue offsets, int64_t dim, bool unsafe,
                     const std::optional<Scalar>& initial) {
  if (indices) fail("segment_reduce takes lengths or offsets, but no indices");
  require_float(x, "reduce the segments of");
  Graph& graph = x.graph();
  const int64_t axis = existing_axis(x, dim);
  Value bounds = segment_bounds(lengths, offsets, x.size(axis), unsafe);
  const Expr count = bounds.size(existing_axis(bounds, -1)) - 1;
  require_sizes(graph, {count});
  bounds = conform(bounds, join(sizes_between(x, 0, axis), {count + 1}), "the bounds of segments");
  const auto over_slices = [&](Value v) {
    return prims::reshape(v, join(v.shape(), Shape(x.rank() - axis - 1, 1)));
  };
  const Value sizes = over_slices(narrow(bounds, -1, 1, count) - narrow(bounds, -1, 0, count));

  // What lies before the first segment or after the last goes to a spare one.
  const Value places =
      searchsorted(bounds, prims::positions(graph, sizes_between(x, 0, axis + 1), axis), true);
  const Values positions = scatter_positions(x, axis, broadcast_to(over_slices(places), x.shape()));
  return in_float(x, [&](Value x) {
    const auto fold = [&](std::string_view how, const Scalar& identity) {
      const Value base = full(graph, with_size(x.shape(), axis, count + 2), identity, x.dtype());
      return narrow(reduce_into(base, x, positions, how, true), axis, 1, count);
    };
    if (reduction == "prod") return fold("prod", 1) * initial.value_or(1);
    if (reduction == "sum") return fold("sum", 0) + initial.value_or(0);
    if (reduction == "mean") {
      return (fold("sum", 0) + initial.value_or(0)) / (initial ? maximum(sizes, 1) : sizes);
    }
    if (reduction != "max" && reduction != "min") {
      fail("expected the reduction sum, mean, prod, max or min, but got '", reduction, "'");
    }
    const Value value = reduction == "max" ? fold("amax", -infinity) : fold("amin", infinity);
    if (!initial) return value;
    return where(reduction == "max" ? value < *initial : value > *initial, *initial, value);
  });
}
ATEN_OP(segment_reduce,
        "segment_reduce(Tensor data, str reduce, *, Tensor? lengths=None, Tensor? indices=None, "
        "Tensor? offsets=None, int axis=0, bool unsafe=False, Scalar? initial=None)");

}  // namespace

Value reduce_into(Value x, Value updates, const Values& positions, std::string_view reduction,
                  bool include_self) {
  const DType dtype = x.dtype() == DType::boolean ? DType::i64 : widen(x).dtype();
  const ScatterReduction scatter(with_rank(to(x, dtype), 1), to(to(updates, x.dtype()), dtype),
                                 positions, include_self);
  const auto result = [&] {
    if (reduction == "sum") return scatter.total();
    if (reduction == "mean") return scatter.mean();
    if (reduction == "prod") return scatter.product();
    if (reduction == "amax" || reduction == "amin") return scatter.extreme(reduction == "amax");
    fail("expected the reduction sum, mean, prod, amax or amin, but got '", reduction, "'");
  };
  return prims::reshape(to(result(), x.dtype()), x.shape());
}

}  // namespace tensmith::ops
