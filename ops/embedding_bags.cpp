// Sums, means and maxima of the rows of an embedding table, and the bound on their norms. The work
// is linear in the number of indices.
#include "ir/builder.h"
#include "ir/error.h"
#include "ops/arithmetic.h"
#include "ops/creation.h"
#include "ops/derivatives.h"
#include "ops/indexing.h"
#include "ops/logic.h"
#include "ops/norms.h"
#include "ops/promotion.h"
#include "ops/reductions.h"
#include "ops/registration.h"
#include "ops/shapes.h"
#include "ops/views.h"

namespace tensmith::ops {
namespace {

enum class BagMode : uint8_t { sum, mean, max };  // numbered as in ATen's schemas

void require_table(Value weight) {
  require_float(weight, "look up rows of");
  if (weight.rank() != 2)
    fail("expected a matrix of embeddings, but got ", to_string(weight.type()));
}

Value index_vector(Value x, std::string_view role) {
  if (x.rank() != 1 || !is_integer(x.dtype())) {
    fail("expected a vector of integers as the ", role, ", but got ", to_string(x.type()));
  }
  return to(x, DType::i64);
}

// The bag of each index. Those that belong to no bag go to a spare one after the others.
class Bags {
 public:
  // With `drops_tail`, the last offset ends the last bag; else that takes all that is left.
  Bags(Value indices, Value offsets, const Expr& count, const Expr& padding, bool drops_tail)
      : count_(count), has_spare_(padding != -1 || drops_tail || count.bounds().low < 1) {
    Graph& graph = indices.graph();
    const Expr total = indices.size(0);
    const Value number = prims::iota(graph, offsets.size(0));
    const Value before = take_axis(offsets, 0, maximum(number - 1, 0));
    require_all((before <= offsets) & (offsets <= total) & ((number > 0) | eq(offsets, 0)), [&] {
      return concat("the offsets must start at 0, never decrease, and be at most ",
                    to_string(total), ", the number of indices");
    });
    const Value starts = drops_tail ? offsets : narrow(offsets, 0, 0, count);
    const Value marks =
        scatter_add(zeros(graph, {total + 1}, DType::i64), 0, starts, full_like(starts, 1));
    owners_ = maximum(cumsum(narrow(marks, 0, 0, total), 0) - 1, 0);
    slots_ = padding == -1 ? owners_ : where(eq(indices, padding), count, owners_);
  }

  Value owners() const { return owners_; }
  Value sizes() const { return fold(full_like(slots_, 1), prims::Combine::add, 0); }

  // Combines the entries of each bag. They lie along the first axis.
  Value fold(Value entries, prims::Combine combine, const Scalar& start) const {
    return narrow(fold_with_spare(entries, combine, start), 0, 0, count_);
  }

  // For each entry, the combination of its bag.
  Value shared(Value entries, prims::Combine combine, const Scalar& start) const {
    return take_axis(fold_with_spare(entries, combine, start), 0, slots_);
  }

 private:
  Value fold_with_spare(Value entries, prims::Combine combine, const Scalar& start) const {
    Graph& graph = entries.graph();
    const Shape shape = entries.shape();
    Values places = {broadcast_to(along_axis(slots_, 0, entries.rank()), shape)};
    if (entries.rank() == 2) places.push_back(prims::positions(graph, shape, 1));
    const Value base =
        full(graph, with_size(shape, 0, has_spare_ ? count_ + 1 : count_), start, entries.dtype());
    return prims::scatter(base, entries, places, combine);
  }

  Expr count_;
  bool has_spare_;
  Value owners_, slots_;
};

// For each bag and column, the row of the table with the first maximum, or 0 for an empty bag. NaN
// wins only where it comes first.
Value rows_of_maxima(Value rows, Value indices, const Bags& bags) {
  const Expr total = indices.size(0);
  const Value place = prims::iota(indices.graph(), total);
  const Value is_first = eq(place, bags.shared(place, prims::Combine::minimum, total));
  const Value keys = where(isnan(rows), where(unsqueeze(is_first, 1), infinity, -infinity), rows);
  const Value is_peak = eq(keys, bags.shared(keys, prims::Combine::maximum, -infinity));
  const Value winners =
      bags.fold(where(is_peak, unsqueeze(place, 1), total), prims::Combine::minimum, total);
  return take_axis(prims::pad(indices, zeros(indices.graph(), {}, DType::i64), {0}, {1}), 0,
                   winners);
}

// Also gives each index's bag, each bag's size and the rows of the maxima, in the shapes of
// PyTorch's CPU kernel. That leaves them empty or zero where it has no use for them.
template <bool forward_only>
Values embedding_bag(Value weight, Value given_indices, Value given_offsets, bool by_frequency,
                     int64_t mode_number, OptionalValue sample_weights, bool has_last_offset,
                     const Expr& padding_index) {
  require_table(weight);
  if (mode_number < 0 || mode_number > 2) {
    fail("the mode of a bag is 0 (sum), 1 (mean) or 2 (max), not ", mode_number);
  }
  const auto mode = static_cast<BagMode>(mode_number);
  if (sample_weights && mode != BagMode::sum) fail("per_sample_weights need the mode 'sum'");
  Graph& graph = weight.graph();
  const Value indices = index_vector(given_indices, "indices");
  const Value offsets = index_vector(given_offsets, "offsets");
  const Expr count = offsets.size(0) - (has_last_offset ? 1 : 0);
  require(graph, is_at_most(0, count), [] { return "include_last_offset needs an offset"; });
  const Expr padding = max(padding_index, -1);
  const bool is_plain_sum = mode == BagMode::sum && padding == -1 && weight.dtype() != DType::f64;
  const Bags bags(indices, offsets, count, padding, has_last_offset && is_plain_sum);

  Value rows = widen(embedding(weight, indices));
  if (by_frequency) {
    const Value uses =
        scatter_add(zeros(graph, {weight.size(0)}, DType::i64), 0, indices, full_like(indices, 1));
    rows = with_derivative_of(rows / unsqueeze(take_axis(uses, 0, indices), 1), rows);
  }
  if (sample_weights) {
    require_same_dtype(weight, *sample_weights, "weigh");
    rows =
        rows * unsqueeze(conform(widen(*sample_weights), indices.shape(), "per_sample_weights"), 1);
  }
  Value sizes = bags.sizes();
  Value result;
  Value maxima = sizes;
  if (mode == BagMode::max) {
    maxima = rows_of_maxima(detach(rows), indices, bags);
    result = where(unsqueeze(sizes, 1) > 0, gather(weight, 0, maxima), 0);
  } else {
    result = bags.fold(rows, prims::Combine::add, 0);
  }
  if (mode == BagMode::mean) result = result / unsqueeze(maximum(sizes, 1), 1);
  if (mode == BagMode::sum) {
    sizes = maxima = zeros(graph, {forward_only ? offsets.size(0) : count}, DType::i64);
  }
  const DType integers = promote_types(given_indices.dtype(), given_offsets.dtype());
  return {to(result, weight.dtype()),
          is_plain_sum ? zeros(graph, {0}, integers) : to(bags.owners(), integers),
          to(sizes, integers), to(maxima, integers)};
}
#define BAG                                                                                     \
  "(Tensor weight, Tensor indices, Tensor offsets, bool scale_grad_by_freq=False, int mode=0, " \
  "bool sparse=False, Tensor? per_sample_weights=None, bool include_last_offset=False"
#define BAG_RESULTS ") -> (Tensor, Tensor, Tensor, Tensor)"
ATEN_OP(embedding_bag<false>, "_embedding_bag" BAG ", int padding_idx=-1" BAG_RESULTS);
ATEN_OP(embedding_bag<true>, "_embedding_bag_forward_only" BAG ", int padding_idx=-1" BAG_RESULTS);
ATEN_OP(
    [](Value weight, Value indices, Value offsets, bool by_frequency, int64_t mode,
       OptionalValue sample_weights, bool has_last_offset) {
      return embedding_bag<true>(weight, indices, offsets, by_frequency, mode, sample_weights,
                                 has_last_offset, -1);
    },
    "embedding_bag" BAG BAG_RESULTS);
ATEN_OP(
    [](Value weight, Value indices, Value offsets, bool by_frequency, int64_t mode,
       OptionalValue sample_weights, bool has_last_offset, std::optional<int64_t> padding) {
      require_table(weight);
      Expr row = -1;
      if (padding) {
        row = *padding < 0 ? weight.size(0) + *padding : *padding;
        require(weight.graph(), min(is_at_most(0, row), is_less(row, weight.size(0))), [&] {
          return concat("the padding index ", *padding, " is no row of ", to_string(weight.type()));
        });
      }
      return embedding_bag<true>(weight, indices, offsets, by_frequency, mode, sample_weights,
                                 has_last_offset, row);
    },
    "embedding_bag.padding_idx(Tensor weight, Tensor indices, Tensor offsets, "
    "bool scale_grad_by_freq, int mode, bool sparse, Tensor? per_sample_weights, "
    "bool include_last_offset, int? padding_idx" BAG_RESULTS);

// Scales down each named row whose norm is too large. One that is named twice gets one value twice.
Value embedding_renorm(Value weight, Value indices, double max_norm, double order) {
  constexpr double kEpsilon = 1e-7;
  require_table(weight);
  indices = wrap_indices(flatten(indices), weight.size(0));
  const Value rows = widen(embedding(weight, indices));
  const Value norms = vector_norm(rows, order, {1}, true);
  return index_put(
      weight, {indices},
      to(rows * where(norms > max_norm, max_norm / (norms + kEpsilon), 1), weight.dtype()));
}
ATEN_OP(embedding_renorm,
        "embedding_renorm(Tensor self, Tensor indices, float max_norm, float norm_type)");

}  // namespace
}  // namespace tensmith::ops
