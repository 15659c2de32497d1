#include "passes/thin_products.h"

#include "ir/builder.h"
#include "ir/kernel.h"
#include "ir/lists.h"
#include "ir/rewrite.h"
#include "passes/analysis/preparable.h"
#include "passes/analysis/view_index.h"
#include "passes/builders/merged_views.h"

namespace tensmith {
namespace {

// Each row keeps a sum in a register. More rows have arithmetic enough to pay for panels.
constexpr int64_t kFewRows = 8;
constexpr int64_t kNarrow = 256;
// A block of so many narrow rows stays in the nearest caches while it is read in several passes.
constexpr int64_t kBlockLength = 64;
// With this many matrices, the threads have tasks enough.
constexpr int64_t kManyMatrices = 8;

bool is_narrow(const Expr& size) { return size.is_constant() && size.constant() <= kNarrow; }
bool is_long(const Expr& size) { return !provably_less_equal(size, 2 * kBlockLength); }

Shape batch_of(Value x) { return {x.shape().begin(), x.shape().end() - 2}; }

// How many neighbours along the last axis of the batch are views of one matrix.
int64_t repeats_of(const Placement& factor) {
  if (factor.counters.size() < 3) return 1;
  const Expr heads = extent_of(factor.counter(-3));
  if (!heads.is_constant()) return 1;
  for (int64_t count = std::min(heads.constant(), kNarrow); count > 1; --count) {
    if (heads.constant() % count == 0 && factor.repeats_in_runs(-3, count)) return count;
  }
  return 1;
}

// Multiplies two tensors that broadcast to one shape, and sums over an axis, counted from the end.
Value sum_of_products(Value a, Value b, int64_t axis, DType dtype) {
  Shape shape = a.shape();
  for (int64_t at = 0; at < b.rank(); ++at) {
    if (shape[at] == 1) shape[at] = b.size(at);
  }
  const auto spread = [&](Value x) { return prims::convert(merged::broadcast(x, shape), dtype); };
  return prims::reduce(Prim::sum, prims::apply(Prim::mul, {spread(a), spread(b)}),
                       {a.rank() + axis});
}

// For a factor whose depth is contiguous. The threads share its columns.
Value dot_products(Value a, Value b, DType dtype) {
  const Shape batch = batch_of(a);
  return sum_of_products(
      merged::reshape(a, joined(batch, {1, a.size(-2), 1, a.size(-1)})),
      merged::reshape(merged::swap_axes(b, -2, -1), joined(batch, {1, 1, b.size(-1), b.size(-2)})),
      -1, dtype);
}

// Gives [batch..., count, rows, 1, columns], over `count` blocks of the depth from `start` on.
Value block_sums(Value a, Value b, const Expr& start, const Expr& count, const Expr& length,
                 DType dtype) {
  const Shape batch = batch_of(a);
  const Value weights = merged::reshape(prims::slice_axis(a, a.rank() - 1, start, count * length),
                                        joined(batch, {a.size(-2), count, length, 1}));
  const Value rows = merged::reshape(prims::slice_axis(b, b.rank() - 2, start, count * length),
                                     joined(batch, {count, 1, length, b.size(-1)}));
  return sum_of_products(merged::swap_axes(weights, -4, -3), rows, -2, dtype);
}

// For a factor whose rows are contiguous. The threads share its depth, or else the batch.
Value weighted_rows(Value a, Value b, DType dtype) {
  const Shape batch = batch_of(a);
  const Expr depth = a.size(-1);
  if (a.size(-2) == 1 && provably_less_equal(kManyMatrices, product(batch))) {
    return sum_of_products(merged::swap_axes(a, -2, -1), b, -2, dtype);
  }
  const Expr blocks = floor_div(depth, kBlockLength);
  const Value whole = block_sums(a, b, 0, blocks, kBlockLength, dtype);
  const Value total = prims::reduce(Prim::sum, whole, {std::ssize(batch)});
  const Expr rest = mod(depth, kBlockLength);
  if (rest == 0) return total;
  return prims::apply(Prim::add, {total, block_sums(a, b, blocks * kBlockLength, 1, rest, dtype)});
}

// The product's elements in their order, in any shape.
std::optional<Value> streamed(Value a, Value b, const Attributes& attributes) {
  const DType dtype = attributes.dtype("accumulator");
  if (!is_float(b.dtype()) || compute_type(b.dtype()) != dtype || a.type().element_count() == 0 ||
      b.type().element_count() == 0 || !a.size(-2).is_constant() ||
      a.size(-2).constant() > kFewRows) {
    return std::nullopt;
  }
  const bool narrow_depth = is_narrow(b.size(-2)) && is_long(b.size(-1));
  const bool narrow_rows = is_narrow(b.size(-1)) && b.size(-1) != 1 && is_long(b.size(-2));
  // One matrix of a fixed size is a layer's weights, which the product kernels are tuned for.
  if (!(narrow_depth || narrow_rows) || (b.rank() == 2 && b.type().element_count().is_constant())) {
    return std::nullopt;
  }
  const Placement placement(b);
  const int64_t repeats = repeats_of(placement);
  if (repeats > 1) {
    Shape batch = batch_of(a);
    batch.back() = floor_div(batch.back(), repeats);
    a = merged::reshape(a, joined(batch, {a.size(-2) * repeats, a.size(-1)}));
    b = prims::slice_axis(b, b.rank() - 3, 0, batch.back(), repeats);
  }
  if (a.size(-2).constant() <= kFewRows) {
    // A single row's dot products are a plain sum already.
    if (narrow_depth && placement.stride(-2) == 1 && a.size(-2) != 1) {
      return dot_products(a, b, dtype);
    }
    if (narrow_rows && placement.stride(-1) == 1) return weighted_rows(a, b, dtype);
  }
  return a.graph().emit(Prim::matmul, {a, b}, attributes)[0];
}

}  // namespace

Graph stream_thin_products(const Graph& graph) {
  const Preparable preparable(graph);
  return rewrite(graph,
                 [&](Graph&, const Node& node, const Values& operands,
                     const std::vector<Region>&) -> std::optional<Values> {
                   if (node.prim != Prim::matmul || preparable.is_fixed(node.operands[1])) {
                     return std::nullopt;
                   }
                   const auto result = streamed(operands[0], operands[1], node.attributes);
                   if (!result) return std::nullopt;
                   return Values{merged::reshape(*result, node.types[0].shape)};
                 });
}

}  // namespace tensmith
