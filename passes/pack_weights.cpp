#include "passes/pack_weights.h"

#include <algorithm>
#include <limits>
#include <numeric>

#include "ir/builder.h"
#include "ir/register_tile.h"
#include "ir/rewrite.h"
#include "passes/fusion/contraction.h"
#include "passes/preparable.h"

namespace tensmith {
namespace {

// With fewer channels in a group than this, a tap is too short a run of memory to pay for its
// bounds test.
constexpr int64_t kFewChannels = 16;
// So many are reordered in less time than a launch of the convolution takes.
constexpr int64_t kFewWeights = 32 << 10;

// The same [batch..., depth..., columns] tensor, stored as [batch..., panels, depth..., panel].
Value store_in_panels(Value weight, int64_t batch_rank, int64_t panel) {
  const int64_t last = weight.rank() - 1;
  const Expr columns = weight.size(last);
  Exprs high(weight.rank());
  high[last] = round_up(columns, panel) - columns;
  const Value zero = prims::constant(weight.graph(), weight.dtype(), 0.0);
  const Value padded = prims::pad(weight, zero, Exprs(weight.rank()), high);
  Shape split = weight.shape();
  split[last] = ceil_div(columns, panel);
  split.emplace_back(panel);
  const Value packed = store_with_axis_moved(prims::reshape(padded, split), last, batch_rank);
  return prims::slice_axis(prims::reshape(packed, padded.shape()), last, 0, columns);
}

// Many processors multiply by a denormal a hundred times slower, and weight decay leaves plenty.
Value without_denormals(Value weight) {
  if (weight.dtype() != DType::f32 && weight.dtype() != DType::bf16) return weight;
  const Value least = prims::full_like(weight, double{std::numeric_limits<float>::min()});
  const Value tiny = prims::apply(Prim::lt, {prims::apply(Prim::abs, {weight}), least});
  return prims::apply(Prim::where, {tiny, prims::full_like(weight, 0.0), weight});
}

// A tile takes its rows' elements one at a time, and again for each panel, so 16-bit ones are
// converted beforehand. That happens below the views, unless they leave elements out.
Value widened(Value x) {
  const Node& node = *x.node;
  if (x.dtype() == compute_type(x.dtype())) return x;
  if (!has_trait(node.prim, trait::view) || node.prim == Prim::slice) {
    return prims::convert(x, compute_type(x.dtype()));
  }
  return x.graph().emit(node.prim, {widened(node.operands[0])}, node.attributes)[0];
}

// Writes the padding out, so that taps need no test, and those of a row may join into one run.
void pad_explicitly(Value& x, Attributes& attributes) {
  Exprs low(x.rank());
  Exprs high(x.rank());
  std::ranges::copy(attributes.exprs("low"), low.begin() + 1);
  std::ranges::copy(attributes.exprs("high"), high.begin() + 1);
  x = prims::pad(x, prims::constant(x.graph(), x.dtype(), 0.0), low, high);
  attributes.set("low", Exprs(x.rank() - 2));
  attributes.set("high", Exprs(x.rank() - 2));
}

}  // namespace

Value store_with_axis_moved(Value x, int64_t from, int64_t to) {
  Ints order(x.rank());
  std::iota(order.begin(), order.end(), 0);
  order.erase(order.begin() + from);
  order.insert(order.begin() + to, from);
  Ints back(order.size());
  for (int64_t axis = 0; axis < x.rank(); ++axis) back[order[axis]] = axis;
  return prims::transpose(prims::clone(prims::transpose(x, order)), back);
}

Graph pack_weights(const Graph& graph, const Target& target) {
  const Preparable preparable(graph);
  return rewrite(graph,
                 [&](Graph& out, const Node& node, Values operands,
                     const std::vector<Region>&) -> std::optional<Values> {
                   if (!has_trait(node.prim, trait::contraction)) return std::nullopt;
                   Attributes attributes = node.attributes;
                   attributes.set("panel", Expr(0));
                   Value& weight = operands[1];
                   const bool packable =
                       preparable.is_dense(node.operands[1]) && weight.type().element_count() != 0;
                   const bool convolution = node.prim == Prim::convolution;
                   if (fusion::is_tiled(node)) {
                     operands[0] = widened(operands[0]);
                     if (packable) {
                       const int64_t panel = panel_columns(target, weight.dtype(), weight.size(-1));
                       weight = store_in_panels(without_denormals(weight),
                                                convolution ? 1 : weight.rank() - 2, panel);
                       attributes.set("panel", Expr(panel));
                     }
                     if (convolution && provably_less_equal(weight.size(-2), kFewChannels - 1)) {
                       pad_explicitly(operands[0], attributes);
                       // The taps join only if they also follow one another in the weights.
                       if (!preparable.is_fixed(node.operands[1]) &&
                           provably_less_equal(product(weight.shape()), kFewWeights))
                         weight = prims::clone(weight);
                     }
                   } else if (packable && fusion::is_depthwise(node)) {
                     weight =
                         store_with_axis_moved(without_denormals(weight), 0, weight.rank() - 2);
                   }
                   return out.emit(node.prim, operands, attributes);
                 });
}

}  // namespace tensmith
