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
  if (by_frequency) {
    const Value uses =
        scatter_add(zeros(graph, {weight.size(0)}, DType::i64), 0, indices, full_like(indices, 1));
    rows = with_derivative_of(rows / unsqueeze(take_axis(uses, 0, indices), 1), rows);
  }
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
