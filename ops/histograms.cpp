// Counts, or sums of weights, of the elements that fall into each of some bins.
#include <cmath>
#include <limits>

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
#include "ops/views.h"

namespace tensmith::ops {
namespace {

Value tally(Value bins, OptionalValue weights, const Expr& count) {
  const Value updates = weights ? detach(*weights) : full_like(bins, 1);
  return scatter_add(zeros(bins.graph(), {count}, updates.dtype()), 0, bins, updates);
}

Value bincount(Value x, OptionalValue weights, const Expr& least) {
  if (x.rank() != 1 || !is_integer(x.dtype())) {
    fail("expected a vector of integers to count, but got ", to_string(x.type()));
  }
  require(x.graph(), is_at_most(0, least), [] { return "minlength cannot be negative"; });
  require_all(x >= 0, [] { return "bincount cannot count a negative number"; });
  if (weights) {
    weights = to(conform(*weights, x.shape(), "weights"),
                 weights->dtype() == DType::f32 ? DType::f32 : DType::f64);
  }
  x = to(x, DType::i64);
  return tally(x, weights, size_from(maximum(reduce(Prim::amax, x + 1, {}, false), least)));
}
ATEN_OP(bincount, "bincount(Tensor self, Tensor? weights=None, SymInt minlength=0)");

using BinRange = std::vector<double>;  // pairs of bounds; empty if the data decide

// The outer edges of one coordinate, of rank 0. Equal ones move apart by `margin`, or by the least
// step that their type can take.
Values outer_edges(Value x, const BinRange& range, int64_t coordinate, double margin) {
  Graph& graph = x.graph();
  Value low;
  Value high;
  if (range.empty()) {
    const Value is_empty = full(graph, {}, is_equal(x.size(0), 0), DType::boolean);
    low = where(is_empty, 0, reduce(Prim::amin, x, {}, false));
    high = where(is_empty, 1, reduce(Prim::amax, x, {}, false));
    require_all(isfinite(low) & isfinite(high),
                [] { return "the range of a histogram's elements is not finite"; });
  } else {
    const double least = range[2 * coordinate];
    const double greatest = range[2 * coordinate + 1];
    if (!std::isfinite(least) || !std::isfinite(greatest) || least > greatest) {
      fail("the range of a histogram must be finite and ascending, but got [", least, ", ",
           greatest, "]");
    }
    low = full(graph, {}, least, x.dtype());
    high = full(graph, {}, greatest, x.dtype());
  }
  const Value spread =
      where(eq(low, high), maximum(abs(low) * float_epsilon(x.dtype()), margin), 0);
  return {low - spread, high + spread};
}

void require_bins(Graph& graph, const Expr& bins) {
  require(graph, is_at_most(1, bins), [] { return "a histogram needs at least one bin"; });
}

// Each half is measured from its own end, as in `linspace`.
Value even_edges(const Values& outer, int64_t bins) {
  require_bins(outer[0].graph(), bins);
  const Value steps = prims::iota(outer[0].graph(), Expr(bins) + 1);
  const Value width = (outer[1] - outer[0]) / bins;
  return where(steps < (bins + 1) / 2, outer[0] + width * steps, outer[1] - width * (bins - steps));
}

Value even_bin_of(Value x, Value low, Value high, const Expr& bins) {
  return clamp(to((x - low) * bins / (high - low), DType::i64), 0, bins - 1);
}

Value histc(Value x, int64_t bins, const Scalar& low, const Scalar& high) {
  require_float(x, "make a histogram of");
  require_bins(x.graph(), bins);
  const Value flat = widen(detach(flatten(x)));
  const BinRange range =
      high.equals(low.number()) ? BinRange() : BinRange{low.number(), high.number()};
  const Values outer = outer_edges(flat, range, 0, 1);
  const Value places = where((flat >= outer[0]) & (flat <= outer[1]),
                             even_bin_of(flat, outer[0], outer[1], bins), bins);
  return to(narrow(tally(places, {}, Expr(bins) + 1), 0, 0, bins), x.dtype());
}
ATEN_OP(histc, "histc(Tensor self, int bins=100, Scalar min=0, Scalar max=0)");

// A vector for each entry of the last axis.
Values point_coordinates(Value x, size_t count) {
  require_float(x, "make a histogram of");
  if (x.rank() < 2 || count == 0) {
    fail("expected points along the last of two or more axes, but got ", to_string(x.type()));
  }
  x = conform(x, with_size(x.shape(), x.rank() - 1, static_cast<int64_t>(count)),
              "points with a coordinate for each set of bins");
  return unbind(flatten(widen(detach(x)), 0, -2), 1);
}

Values histogram_edges(Value x, const Ints& bins, const BinRange& range) {
  if (!range.empty() && range.size() != 2 * bins.size()) {
    fail("expected a range of ", 2 * bins.size(), " numbers, but got ", range.size());
  }
  Values edges;
  for (Value coordinate : point_coordinates(x, bins.size())) {
    const int64_t number = std::ssize(edges);
    edges.push_back(
        to(even_edges(outer_edges(coordinate, range, number, 0.5), bins[number]), x.dtype()));
  }
  return edges;
}

// A bin holds its left edge, and the last one its right edge too.
Value bin_between(Value x, Value edges, bool are_even) {
  const Expr bins = edges.size(0) - 1;
  if (!are_even) return clamp(searchsorted(edges, x, true) - 1, 0, bins - 1);
  // The division may round an element across an edge.
  const Value near = even_bin_of(x, select(edges, 0, 0), select(edges, 0, -1), bins);
  const Value bin =
      where(x < take_axis(edges, 0, near), near - 1, near + (x >= take_axis(edges, 0, near + 1)));
  return clamp(bin, 0, bins - 1);
}

// The histogram, and then the edges. Points outside go to one spare bin.
Values histogram_between(Value x, const Values& edges, OptionalValue weights, bool density,
                         bool are_even) {
  const Values coordinates = point_coordinates(x, edges.size());
  Value place = full_like(coordinates[0], 0, DType::i64);
  Value inside = full_like(place, true, DType::boolean);
  Value volumes = ones(x.graph(), {}, coordinates[0].dtype());
  Values results(1);
  for (size_t i = 0; i < edges.size(); ++i) {
    if (edges[i].rank() != 1)
      fail("expected a vector of edges, but got ", to_string(edges[i].type()));
    require_same_dtype(x, edges[i], "make a histogram of");
    require_bins(x.graph(), edges[i].size(0) - 1);
    results.push_back(detach(edges[i]));
    const Value own = widen(results.back());
    const Expr bins = own.size(0) - 1;
    place = place * bins + bin_between(coordinates[i], own, are_even);
    inside =
        inside & (coordinates[i] >= select(own, 0, 0)) & (coordinates[i] <= select(own, 0, -1));
    volumes = unsqueeze(volumes, -1) * (narrow(own, 0, 1, bins) - narrow(own, 0, 0, bins));
  }
  if (weights) {
    weights = widen(flatten(conform(*weights, sizes_between(x, 0, x.rank() - 1), "weights")));
  }
  const Expr count = volumes.type().element_count();
  const Value totals = tally(where(inside, place, count), weights, count + 1);
  const Value sums =
      to(prims::reshape(narrow(totals, 0, 0, count), volumes.shape()), volumes.dtype());
  results[0] = to(density ? sums / sum(sums) / volumes : sums, x.dtype());
  return results;
}

Values histogram_by_counts(Value x, const Ints& bins, const BinRange& range, OptionalValue weights,
                           bool density) {
  return histogram_between(x, histogram_edges(x, bins, range), weights, density, true);
}

Values histogram_by_edges(Value x, const Values& edges, OptionalValue weights, bool density) {
  return histogram_between(x, edges, weights, density, false);
}

Value as_points(Value x) { return unsqueeze(flatten(x), 1); }
OptionalValue flat_weights(OptionalValue weights) {
  return weights ? OptionalValue(flatten(*weights)) : weights;
}

#define WEIGHTED "Tensor? weight=None, bool density=False)"
#define RANGED "float[]? range=None, " WEIGHTED
ATEN_OP(
    [](Value x, int64_t bins, const BinRange& range, OptionalValue weights, bool density) {
      return histogram_by_counts(as_points(x), {bins}, range, flat_weights(weights), density);
    },
    "histogram.bin_ct(Tensor self, int bins=100, *, " RANGED " -> (Tensor, Tensor)");
ATEN_OP(
    [](Value x, Value edges, OptionalValue weights, bool density) {
      return histogram_by_edges(as_points(x), {edges}, flat_weights(weights), density);
    },
    "histogram.bins_tensor(Tensor self, Tensor bins, *, " WEIGHTED " -> (Tensor, Tensor)");

// These give one list, in which the edges follow the histogram.
ATEN_OP(histogram_by_counts, "histogramdd(Tensor self, int[] bins, " RANGED " -> Tensor[]");
ATEN_OP(
    [](Value x, int64_t bins, const BinRange& range, OptionalValue weights, bool density) {
      const Expr coordinates = x.size(existing_axis(x, -1));
      if (!coordinates.is_constant()) fail("the number of a point's coordinates must be static");
      return histogram_by_counts(x, Ints(coordinates.constant(), bins), range, weights, density);
    },
    "histogramdd.int_bins(Tensor self, int bins, " RANGED " -> Tensor[]");
ATEN_OP([](Value x, const Values& edges, const BinRange& /*range*/, OptionalValue weights,
           bool density) { return histogram_by_edges(x, edges, weights, density); },
        "histogramdd.TensorList_bins(Tensor self, Tensor[] bins, " RANGED " -> Tensor[]");

ATEN_OP([](Value x, const Ints& bins, const BinRange& range, OptionalValue /*weights*/,
           bool /*density*/) { return histogram_edges(x, bins, range); },
        "_histogramdd_bin_edges(Tensor self, int[] bins, *, " RANGED " -> Tensor[]");
ATEN_OP([](Value x, const Ints& bins, const BinRange& range, OptionalValue weights,
           bool density) { return histogram_by_counts(x, bins, range, weights, density)[0]; },
        "_histogramdd_from_bin_cts(Tensor self, int[] bins, *, " RANGED);
ATEN_OP([](Value x, const Values& edges, OptionalValue weights,
           bool density) { return histogram_by_edges(x, edges, weights, density)[0]; },
        "_histogramdd_from_bin_tensors(Tensor self, Tensor[] bins, *, " WEIGHTED);

}  // namespace
}  // namespace tensmith::ops
