#include "ops/searching.h"

#include <limits>
#include <string>

#include "ir/builder.h"
#include "ir/error.h"
#include "ops/arithmetic.h"
#include "ops/complex.h"
#include "ops/creation.h"
#include "ops/derivatives.h"
#include "ops/indexing.h"
#include "ops/logic.h"
#include "ops/movement.h"
#include "ops/promotion.h"
#include "ops/reductions.h"
#include "ops/registration.h"
#include "ops/shapes.h"
#include "ops/sorting.h"
#include "ops/views.h"

namespace tensmith::ops {
namespace {

// Unlike arithmetic, a search never narrows a number or a tensor of rank 0 to the other's type.
Value search_with_options(Value sorted, const Operand& given, bool out_int32, bool right,
                          const std::optional<std::string>& side, OptionalValue sorter) {
  if (side && *side != "left" && *side != "right") {
    fail("expected the side 'left' or 'right', but got '", *side, "'");
  }
  if (right && side == "left") fail("the side is 'left', although `right` is true");
  if (sorter) sorted = gather(sorted, -1, conform(*sorter, sorted.shape(), "a sorter"));
  const DType dtype = given.tensor() != nullptr || !is_float(sorted.dtype()) ? result_type({given})
                                                                             : sorted.dtype();
  const Value values = given.to_tensor(sorted.graph(), dtype);
  return to(searchsorted(sorted, values, right || side == "right"),
            out_int32 ? DType::i32 : DType::i64);
}
#define SEARCH_OPTIONS "*, bool out_int32=False, bool right=False"
ATEN_OP(search_with_options,
        "searchsorted.Tensor(Tensor sorted_sequence, Tensor self, " SEARCH_OPTIONS
        ", str? side=None, Tensor? sorter=None)",
        "searchsorted.Scalar(Tensor sorted_sequence, Scalar self, " SEARCH_OPTIONS
        ", str? side=None, Tensor? sorter=None)");

Value bucketize(const Operand& x, Value boundaries, bool out_int32, bool right) {
  if (boundaries.rank() != 1) {
    fail("expected a vector of boundaries, but got ", to_string(boundaries.type()));
  }
  return search_with_options(boundaries, x, out_int32, right, {}, {});
}
ATEN_OP(bucketize, "bucketize.Tensor(Tensor self, Tensor boundaries, " SEARCH_OPTIONS ")",
        "bucketize.Scalar(Scalar self, Tensor boundaries, " SEARCH_OPTIONS ")");

Value is_among(Value x, Value set) {
  // Up to this many vectorized comparisons cost less than the gathers of a search.
  constexpr int64_t kFewMembers = 64;
  if (provably_less_equal(set.size(0), kFewMembers) || x.rank() == 0) {
    return any(eq(along_axis(set, 0, x.rank() + 1), x), Ints{0});
  }
  const Value sorted = sort(set)[0];
  const Value place =
      searchsorted(is_float(x.dtype()) ? where(isnan(sorted), infinity, sorted) : sorted, x);
  return (place < set.size(0)) & eq(take_axis(pad(sorted, {0, 1}), 0, place), x);
}

Value isin(const Operand& elements, const Operand& members, bool /*assume_unique*/, bool invert) {
  Graph& graph = graph_of({elements, members});
  const DType dtype = result_type({elements, members});
  const Value found =
      is_among(elements.to_tensor(graph, dtype), flatten(members.to_tensor(graph, dtype)));
  return invert ? ~found : found;
}
#define ISIN_OPTIONS "*, bool assume_unique=False, bool invert=False)"
ATEN_OP(isin, "isin.Tensor_Tensor(Tensor elements, Tensor test_elements, " ISIN_OPTIONS,
        "isin.Tensor_Scalar(Tensor elements, Scalar test_element, " ISIN_OPTIONS,
        "isin.Scalar_Tensor(Scalar element, Tensor test_elements, " ISIN_OPTIONS);

// The order of the slices along axis 0: one stable sort for each of their elements, from the last.
Value lexicographic_order(Value x) {
  if (x.rank() == 1) return argsort(x);
  const Value columns = flip(transpose(flatten(detach(x), 1), 0, 1), {0});
  return prims::scan(x.graph(), columns.size(0), {prims::iota(x.graph(), x.size(0))}, {columns},
                     [](const Values& v) {
                       return Values{take_axis(v[0], 0, argsort(take_axis(v[1], 0, v[0])))};
                     })[0];
}

// Of the runs of equal slices along axis 0: their first slices, each slice's run, and their
// lengths.
Values equal_runs(Value x) {
  const Expr size = x.size(0);
  const Value differs = any(ne(x, roll(x, {1}, {0})), axis_range(1, x.rank()));
  const Value is_first = differs | eq(prims::iota(x.graph(), size), 0);
  const Value starts = flatten(nonzero(is_first));
  const Value ends = prims::slice_axis(pad(starts, {0, 1}, "constant", size), 0, 1, starts.size(0));
  return {take_axis(x, 0, starts), cumsum(is_first, 0) - 1, ends - starts};
}

template <bool consecutive>
Values unique_slices(Value x) {
  if (consecutive) return equal_runs(x);
  const Value order = lexicographic_order(x);
  Values runs = equal_runs(take_axis(x, 0, order));
  runs[1] = scatter(full_like(order, 0), 0, order, runs[1]);
  return runs;
}

template <bool consecutive>
Values unique_along(Value x, int64_t dim) {
  const int64_t axis = existing_axis(x, dim);
  const Shape others = with_size(x.shape(), axis, 1);
  require(x.graph(), is_at_most(1, product(others)), [&] {
    return concat("cannot find the unique slices of ", to_string(x.type()), " along axis ", axis,
                  ": another axis is empty");
  });
  Values results = unique_slices<consecutive>(movedim(x, {axis}, {0}));
  results[0] = movedim(results[0], {0}, {axis});
  return results;
}

// A result that is not asked for is empty.
template <bool consecutive>
Values unique_elements(Value x, bool with_inverse, bool with_counts) {
  const Values results = unique_slices<consecutive>(flatten(x));
  const Value nothing = zeros(x.graph(), {0}, DType::i64);
  return {results[0], with_inverse ? prims::reshape(results[1], x.shape()) : nothing,
          with_counts ? results[2] : nothing};
}

#define UNIQUE_OPTIONS "bool return_inverse=False, bool return_counts=False"
ATEN_OP(
    [](Value x, bool /*sorted*/, bool with_inverse) {
      const Values results = unique_elements<false>(x, with_inverse, false);
      return Values{results[0], results[1]};
    },
    "_unique(Tensor self, bool sorted=True, bool return_inverse=False) -> (Tensor, Tensor)");
ATEN_OP([](Value x, bool /*sorted*/, bool with_inverse,
           bool with_counts) { return unique_elements<false>(x, with_inverse, with_counts); },
        "_unique2(Tensor self, bool sorted=True, " UNIQUE_OPTIONS ") -> (Tensor, Tensor, Tensor)");
ATEN_OP([](Value x, int64_t dim, bool /*sorted*/, bool /*with_inverse*/,
           bool /*with_counts*/) { return unique_along<false>(x, dim); },
        "unique_dim(Tensor self, int dim, bool sorted=True, " UNIQUE_OPTIONS
        ") -> (Tensor, Tensor, Tensor)");
ATEN_OP([](Value x, int64_t dim, bool /*with_inverse*/,
           bool /*with_counts*/) { return unique_along<true>(x, dim); },
        "unique_dim_consecutive(Tensor self, int dim, " UNIQUE_OPTIONS
        ") -> (Tensor, Tensor, Tensor)");
ATEN_OP(
    [](Value x, bool with_inverse, bool with_counts, std::optional<int64_t> dim) {
      return dim ? unique_along<true>(x, *dim)
                 : unique_elements<true>(x, with_inverse, with_counts);
    },
    "unique_consecutive(Tensor self, " UNIQUE_OPTIONS
    ", int? dim=None) -> (Tensor, Tensor, Tensor)");

}  // namespace

Values unique(Value x, int64_t dim) { return unique_along<false>(x, dim); }

// All values halve their ranges together. The probes are PyTorch's, so the results agree even where
// a row is out of order or holds NaN.
Value searchsorted(Value sorted, Value values, bool right) {
  Graph& graph = sorted.graph();
  const Expr length = sorted.size(existing_axis(sorted, -1));
  if (sorted.rank() > 1) {
    const Expr count = with_rank(values, 1).size(-1);
    values = conform(values, with_size(sorted.shape(), sorted.rank() - 1, count), "values to find");
  }
  const DType dtype = promote_types(sorted.dtype(), values.dtype());
  sorted = detach(to(sorted, dtype));
  values = detach(to(values, dtype));
  require_real(values, "search for");
  const Value none = full_like(values, 0, DType::i64);
  if (length == 0 || values.type().element_count() == 0) return none;

  require(graph, is_at_most(length, std::numeric_limits<int32_t>::max()),
          [] { return "cannot search rows of 2^31 elements or more"; });

  // A value's range is one integer, so that a step is one kernel: its middle, above its length.
  constexpr int64_t kShift = 32;
  constexpr int64_t kUnit = int64_t{1} << kShift;
  const auto halve = [&](const Values& v) {
    const Value middle = minimum(v[1] >> kShift, length - 1);
    const Value probe =
        sorted.rank() == 1 ? take_axis(sorted, 0, middle) : gather(sorted, -1, middle);
    const Value count = v[1] & (kUnit - 1);
    const Value is_after = (count > 0) & ~(right ? probe > values : probe >= values);
    const Value rest = (count - to(is_after, DType::i64)) >> 1;
    const Value move = where(is_after, 1, -rest) + (rest >> 1);
    return Values{v[0] >> 1, v[1] + move * kUnit + (rest - count)};
  };
  const Values initial = {full(graph, {}, length),
                          full_like(none, floor_div(length, 2)) * kUnit + length};
  return prims::while_loop(initial, [](const Values& v) { return v[0] > 0; }, halve)[1] >> kShift;
}

}  // namespace tensmith::ops
