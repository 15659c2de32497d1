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
#include "ops/padding.h"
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

// How often each index occurs, as a column.
Value uses_of_each(Value indices, const Expr& rows) {
  const Value uses =
      scatter_add(zeros(indices.graph(), {rows}, DType::i64), 0, indices, full_like(indices, 1));
  return unsqueeze(take_axis(uses, 0, indices), 1);
}

// Consecutive runs of indices into a table.
class Bags {
 public:
  // With `drops_tail`, the last offset ends the last bag; else that takes all that is left.
  Bags(Value table, Value indices, Value offsets, const Expr& count, Expr padding, bool drops_tail)
      : table_(table), indices_(indices), count_(count), padding_(std::move(padding)) {
    const Expr total = indices.size(0);
    const Value number = prims::iota(table.graph(), offsets.size(0));
    const Value before = take_axis(offsets, 0, maximum(number - 1, 0));
    require_all((before <= offsets) & (offsets <= total) & ((number > 0) | eq(offsets, 0)), [&] {
      return concat("the offsets must start at 0, never decrease, and be at most ",
                    to_string(total), ", the number of indices");
    });
    require_all((indices >= 0) & (indices < table.size(0)),
                [&] { return concat("an index is out of range for ", to_string(table.type())); });
    bounds_ = drops_tail ? offsets : pad(narrow(offsets, 0, 0, count), {0, 1}, "constant", total);
  }

  // The bag of each index. Those after the last bag have the number of bags.
  Value owners() const {
    const Expr total = indices_.size(0);
    const Value marks = scatter_add(zeros(table_.graph(), {total + 1}, DType::i64), 0, bounds_,
                                    full_like(bounds_, 1));
    return cumsum(narrow(marks, 0, 0, total), 0) - 1;
  }

  Value sizes() const {
    if (padding_ != -1) return scattered_sums(full_like(indices_, 1));
    return narrow(bounds_, 0, 1, count_) - narrow(bounds_, 0, 0, count_);
  }

  // The same as `sums`, for entries that lie along the first axis. It has a derivative.
  Value scattered_sums(Value entries) const {
    const Value slots = where(eq(indices_, padding_), count_, owners());
    const Value base =
        zeros(table_.graph(), with_size(entries.shape(), 0, count_ + 1), entries.dtype());
    const Value places = broadcast_to(along_axis(slots, 0, entries.rank()), entries.shape());
    return narrow(scatter_add(base, 0, places, entries), 0, 0, count_);
  }

  Value sums(OptionalValue weights) const {
    return fold("bag_sums", widen(table_).dtype(), weights);
  }

  // For each bag and column, the row of the table with the first maximum.
  Value rows_of_maxima() const {
    const Value rows = fold("bag_maxima", DType::i64, {});
    return is_narrow() ? take_axis(pad(indices_, {1, 0}), 0, rows) : rows;
  }

 private:
  bool is_narrow() const { return compute_type(table_.dtype()) != table_.dtype(); }

  // Of a table of 16-bit floats only the named rows are widened, after a row that stands for none.
  Value fold(const char* routine, DType result, OptionalValue weights) const {
    Values operands = {detach(table_), indices_, bounds_};
    if (is_narrow()) {
      operands[0] = pad(widen(embedding(operands[0], indices_)), {0, 0, 1, 0});
      operands[1] =
          where(eq(indices_, padding_), 0, prims::iota(table_.graph(), indices_.size(0)) + 1);
    }
    if (weights) operands.push_back(detach(*weights));
    const Expr width = table_.size(1);
    const RoutineCall call = {.name = routine,
                              .integers = {width, is_narrow() ? 0 : padding_,
                                           table_.dtype() == DType::f64 ? 1 : 0, weights ? 1 : 0},
                              .tasks = count_,
                              .scratch = width * (bit_width(DType::f64) / 8),
                              .cycles = (indices_.size(0) + count_) * width};
    return prims::routine(call, operands, {{result, {count_, width}}})[0];
  }

  Value table_, indices_;
  Expr count_, padding_;
  Value bounds_;  // where each bag starts, and where the last ends
};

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
  const Bags bags(weight, indices, offsets, count, padding, has_last_offset && is_plain_sum);

  Value rows = widen(embedding(weight, indices));
  if (by_frequency) rows = with_derivative_of(rows / uses_of_each(indices, weight.size(0)), rows);
  if (sample_weights) {
    require_same_dtype(weight, *sample_weights, "weigh");
    sample_weights = conform(widen(*sample_weights), indices.shape(), "per_sample_weights");
    rows = rows * unsqueeze(*sample_weights, 1);
  }
  Value sizes = bags.sizes();
  Value result;
  Value maxima = sizes;
  if (mode == BagMode::max) {
    maxima = bags.rows_of_maxima();
    result = where(unsqueeze(sizes, 1) > 0, gather(weight, 0, maxima), 0);
  } else {
    result = with_derivative_of(bags.scattered_sums(rows), bags.sums(sample_weights));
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

// The gradient of each index's bag: zeros for padding, and for an index after the last bag.
// `owners` is the forward operator's, which is empty for a plain sum.
Value gradient_by_index(Value gradient, Value table, Value indices, Value offsets, Value owners,
                        const Expr& padding) {
  if (owners.size(0) == 0) {
    owners = Bags(table, indices, index_vector(offsets, "offsets"), 0, padding, true).owners();
  }
  const Value is_unused = eq(indices, padding) | (owners >= gradient.size(0));
  return take_axis(pad(widen(gradient), {0, 0, 1, 0}), 0, where(is_unused, 0, owners + 1));
}

Value embedding_bag_backward(Value gradient, Value indices, Value offsets, Value owners,
                             Value sizes, Value maxima, const Expr& rows, bool by_frequency,
                             int64_t mode, OptionalValue sample_weights, const Expr& padding) {
  require_table(gradient);
  const Value table = zeros(gradient.graph(), {rows, gradient.size(1)}, widen(gradient).dtype());
  const auto of_bags = [&] { return unsqueeze(narrow(sizes, 0, 0, gradient.size(0)), 1); };
  if (mode == static_cast<int64_t>(BagMode::max)) {
    return to(
        scatter_add(table, 0, to(maxima, DType::i64), where(of_bags() > 0, widen(gradient), 0)),
        gradient.dtype());
  }
  indices = index_vector(indices, "indices");
  Value shares = widen(gradient);
  if (mode == static_cast<int64_t>(BagMode::mean)) shares = shares / maximum(of_bags(), 1);
  shares = gradient_by_index(shares, table, indices, offsets, owners, padding);
  if (sample_weights) shares = shares * unsqueeze(*sample_weights, 1);
  if (by_frequency) shares = shares / uses_of_each(indices, rows);
  return to(index_put(table, {indices}, shares, true), gradient.dtype());
}
ATEN_OP(embedding_bag_backward,
        "_embedding_bag_backward(Tensor grad, Tensor indices, Tensor offsets, Tensor offset2bag, "
        "Tensor bag_size, Tensor maximum_indices, SymInt num_weights, bool scale_grad_by_freq, "
        "int mode, bool sparse, Tensor? per_sample_weights, int padding_idx=-1)");

Value sample_weights_backward(Value gradient, Value weight, Value indices, Value offsets,
                              Value owners, int64_t /*mode*/, const Expr& padding) {
  require_table(weight);
  indices = index_vector(indices, "indices");
  const Value shares = gradient_by_index(gradient, weight, indices, offsets, owners, padding);
  const Value products = sum(shares * embedding(weight, indices), {1});
  return to(where(eq(indices, padding), 0, products), gradient.dtype());
}
ATEN_OP(sample_weights_backward,
        "_embedding_bag_per_sample_weights_backward(Tensor grad, Tensor weight, Tensor indices, "
        "Tensor offsets, Tensor offset2bag, int mode, int padding_idx=-1)");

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
