#include "ops/sorting.h"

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
#include "ops/views.h"

namespace tensmith::ops {
namespace {

// Unsigned integers of 32 or 64 bits, in the order of the elements.
Value sort_keys(Value x) {
  require_real(x, "sort");
  const bool wide = bit_width(x.dtype()) == 64;
  const DType key = wide ? DType::u64 : DType::u32;
  const DType integer = wide ? DType::i64 : DType::i32;
  if (is_float(x.dtype())) {
    x = widen(detach(x));
    const Value bits = prims::bitcast(x, integer);
    x = where(isnan(x), highest(integer), where(bits < 0, -(bits & highest(integer)), bits));
  } else if (!is_signed(x.dtype())) {
    return to(x, key);
  }
  return prims::bitcast(to(x, integer) ^ lowest(integer), key);
}

// The positions, along the axis, of the `count` elements whose ranks start at `first`.
Value ranked_positions(Value x, int64_t axis, const Expr& first, const Expr& count,
                       bool descending = false) {
  constexpr int64_t kCyclesPerKey = 30;
  constexpr int64_t kSpareCandidates = 128;
  Value keys = movedim(sort_keys(x), {axis}, {-1});
  if (descending) keys = ~keys;
  const Expr length = x.size(axis);
  const int64_t key_bytes = bit_width(keys.dtype()) / 8;
  if (key_bytes == 4) {
    require(x.graph(), is_at_most(length, std::numeric_limits<uint32_t>::max()),
            [] { return "cannot sort rows of 2^32 elements or more"; });
  }
  const Shape rows = sizes_between(keys, 0, keys.rank() - 1);
  const Expr capacity = min(length, 4 * (first + count) + kSpareCandidates);
  const RoutineCall call{.name = "sort",
                         .integers = {length, first, count, capacity, key_bytes},
                         .tasks = product(rows),
                         .scratch = 4 * key_bytes * capacity,
                         .cycles = product(rows) * (length + kCyclesPerKey * capacity)};
  return movedim(prims::routine(call, {keys}, {{DType::i64, join(rows, {count})}})[0], {-1},
                 {axis});
}

// One element of each row, and its position. `locate` gives that, with the axis kept.
Values select_in_rows(Value x, int64_t dim, bool keepdim, std::string_view what,
                      absl::FunctionRef<Value(Value x, int64_t axis)> locate) {
  const int64_t axis = wrap_axis(dim, x.rank());
  if (x.rank() == 0) return {x, full_like(x, 0, DType::i64)};
  require(x.graph(), is_at_most(1, x.size(axis)), [&] {
    return concat("cannot take the ", what, " of ", to_string(x.type()), " along axis ", axis,
                  ", which is empty");
  });
  const Value position = locate(x, axis);
  const Value value = gather(x, axis, position);
  if (keepdim) return {value, position};
  return {squeeze(value, {axis}), squeeze(position, {axis})};
}

void require_rank_within(Value x, int64_t dim, const Expr& k, int64_t least) {
  const Expr size = with_rank(x, 1).size(wrap_axis(dim, x.rank()));
  require(x.graph(), min(is_at_most(least, k), is_at_most(k, size)), [&] {
    return concat("k = ", to_string(k), " is out of range for axis ", dim, " of ",
                  to_string(x.type()));
  });
}

Values kthvalue(Value x, const Expr& k, int64_t dim, bool keepdim) {
  require_rank_within(x, dim, k, 1);
  return select_in_rows(x, dim, keepdim, "k-th value",
                        [&](Value x, int64_t axis) { return ranked_positions(x, axis, k - 1, 1); });
}
ATEN_OP(kthvalue,
        "kthvalue(Tensor self, SymInt k, int dim=-1, bool keepdim=False) -> (Tensor, Tensor)");

// The lower of two middle elements. Unless NaNs are skipped, the first of them wins.
template <bool skips_nan>
Values median_along(Value x, int64_t dim, bool keepdim) {
  return select_in_rows(x, dim, keepdim, "median", [](Value x, int64_t axis) {
    if (skips_nan && is_float(x.dtype())) {
      const Value numbers = sum(~isnan(x), {axis}, true);
      return gather(argsort(x, axis), axis, trunc_divide(numbers - 1, 2));
    }
    const Value middle = ranked_positions(x, axis, floor_div(x.size(axis) - 1, 2), 1);
    if (!is_float(x.dtype())) return middle;
    const Value positions = prims::positions(x.graph(), x.shape(), axis);
    const Value first_nan = amin(where(isnan(x), positions, x.size(axis)), {axis}, true);
    return where(first_nan < x.size(axis), first_nan, middle);
  });
}
ATEN_OP(median_along<false>,
        "median.dim(Tensor self, int dim, bool keepdim=False) -> (Tensor, Tensor)");
ATEN_OP(median_along<true>,
        "nanmedian.dim(Tensor self, int dim, bool keepdim=False) -> (Tensor, Tensor)");

// Of no elements it is NaN, or the least integer.
template <bool skips_nan>
Value overall_median(Value x) {
  const Value flat = flatten(x);
  const Scalar none = is_float(x.dtype()) ? Scalar(not_a_number) : lowest(x.dtype());
  const Value filled = prims::pad(detach(flat), none.to_tensor(x.graph(), x.dtype()), {0},
                                  {max(1 - flat.size(0), 0)});
  return shared_among_equals(x, median_along<skips_nan>(filled, 0, false)[0]);
}
ATEN_OP(overall_median<false>, "median(Tensor self)");
ATEN_OP(overall_median<true>, "nanmedian(Tensor self)");

// The last occurrence of the least of the most frequent values.
Values mode(Value x, int64_t dim, bool keepdim) {
  return select_in_rows(x, dim, keepdim, "mode", [](Value x, int64_t axis) {
    const Values sorted = sort(x, axis);
    const Value positions = prims::positions(x.graph(), x.shape(), axis);
    const Value starts = where(ne(sorted[0], roll(sorted[0], {1}, {axis})), positions, 0);
    const Value run_lengths = positions - prims::running(Prim::cummax, starts, axis);
    return gather(sorted[1], axis, argmax(run_lengths, axis, true));
  });
}
ATEN_OP(mode, "mode(Tensor self, int dim=-1, bool keepdim=False) -> (Tensor, Tensor)");

// Reads sorted rows at ranks that may lie between two elements.
Value at_fractional_ranks(Value sorted, Value ranks, const std::string& interpolation) {
  const auto at = [&](Value whole) { return gather(sorted, -1, to(whole, DType::i64)); };
  if (interpolation == "lower") return at(floor(ranks));
  if (interpolation == "higher") return at(ceil(ranks));
  if (interpolation == "nearest") return at(round(ranks));
  if (interpolation == "midpoint") return lerp(at(floor(ranks)), at(ceil(ranks)), 0.5);
  if (interpolation != "linear") {
    fail("expected the interpolation linear, lower, higher, midpoint or nearest, but got '",
         interpolation, "'");
  }
  return lerp(at(floor(ranks)), at(ceil(ranks)), to(ranks - floor(ranks), sorted.dtype()));
}

template <bool skips_nan>
Value quantiles_of(Value x, Value q, std::optional<int64_t> dim, bool keepdim,
                   const std::string& interpolation) {
  require_float(x, "take a quantile of");
  require(x.graph(), is_at_most(1, x.type().element_count()),
          [&] { return concat("cannot take a quantile of the empty ", to_string(x.type())); });
  const int64_t axis = wrap_axis(dim.value_or(0), x.rank());
  const bool whole = !dim || x.rank() == 0;
  const Value rows = widen(whole ? flatten(x) : movedim(x, {axis}, {-1}));

  // NaNs sort last, so a row that must give NaN is read at its end.
  const Value numbers = sum(~isnan(rows), {-1}, true);
  const Expr last = rows.size(-1) - 1;
  // Ranks round as PyTorch's do, in the input's type, as long as that can count the row.
  constexpr int64_t kExactInFloat32 = 1 << 24;
  Value ranks = flatten(widen(q));
  if (provably_less_equal(kExactInFloat32, last)) ranks = to(ranks, DType::f64);
  ranks = ranks * maximum(numbers - 1, 0);
  if (!skips_nan) ranks = where(numbers <= last, last, ranks);

  Value result = movedim(at_fractional_ranks(sort(rows)[0], ranks, interpolation), {-1}, {0});
  Shape shape = whole ? Shape() : with_sizes(x, axis, axis + 1, {});
  if (keepdim) shape = whole ? Shape(x.rank(), 1) : with_size(x.shape(), axis, 1);
  return to(prims::reshape(result, join(q.shape(), shape)), x.dtype());
}

template <bool skips_nan>
Value quantile(Value x, const Operand& q, std::optional<int64_t> dim, bool keepdim,
               const std::string& interpolation) {
  const auto message = [] { return "a quantile must be in [0, 1]"; };
  if (const Value* tensor = q.tensor()) {
    if (tensor->rank() > 1) {
      fail("expected a scalar or a vector of quantiles, but got ", to_string(tensor->type()));
    }
    require_all((*tensor >= 0) & (*tensor <= 1), message);
  } else if (const double number = q.scalar()->number(); !(number >= 0 && number <= 1)) {
    fail(message(), ", but got ", number);
  }
  return quantiles_of<skips_nan>(x, q.to_tensor(x.graph(), x.dtype()), dim, keepdim, interpolation);
}
#define QUANTILE_OPTIONS "int? dim=None, bool keepdim=False, *, str interpolation=\"linear\")"
ATEN_OP(quantile<false>, "quantile(Tensor self, Tensor q, " QUANTILE_OPTIONS,
        "quantile.scalar(Tensor self, float q, " QUANTILE_OPTIONS);
ATEN_OP(quantile<true>, "nanquantile(Tensor self, Tensor q, " QUANTILE_OPTIONS,
        "nanquantile.scalar(Tensor self, float q, " QUANTILE_OPTIONS);

}  // namespace

Value argsort(Value x, int64_t dim, bool descending) {
  const int64_t axis = wrap_axis(dim, x.rank());
  if (x.rank() == 0) return full_like(x, 0, DType::i64);
  return ranked_positions(x, axis, 0, x.size(axis), descending);
}
ATEN_OP(argsort, "argsort(Tensor self, int dim=-1, bool descending=False)");
ATEN_OP([](Value x, bool /*stable*/, int64_t dim,
           bool descending) { return argsort(x, dim, descending); },
        "argsort.stable(Tensor self, *, bool stable, int dim=-1, bool descending=False)");

Values sort(Value x, int64_t dim, bool descending) {
  const Value positions = argsort(x, dim, descending);
  return {gather(x, dim, positions), positions};
}
ATEN_OP(sort, "sort(Tensor self, int dim=-1, bool descending=False) -> (Tensor, Tensor)");
ATEN_OP([](Value x, std::optional<bool> /*stable*/, int64_t dim,
           bool descending) { return sort(x, dim, descending); },
        "sort.stable(Tensor self, *, bool? stable, int dim=-1, bool descending=False) "
        "-> (Tensor, Tensor)");
ATEN_OP([](Value x) { return sort(x, 0)[0]; }, "msort(Tensor self)");

Values topk(Value x, const Expr& k, int64_t dim, bool largest) {
  require_rank_within(x, dim, k, 0);
  if (x.rank() == 0) return sort(x);
  const Value positions = ranked_positions(x, existing_axis(x, dim), 0, k, largest);
  return {gather(x, dim, positions), positions};
}
ATEN_OP([](Value x, const Expr& k, int64_t dim, bool largest,
           bool /*sorted*/) { return topk(x, k, dim, largest); },
        "topk(Tensor self, SymInt k, int dim=-1, bool largest=True, bool sorted=True) "
        "-> (Tensor, Tensor)");

}  // namespace tensmith::ops
