#include "passes/pack_weights.h"

#include <algorithm>
#include <limits>

#include "ir/builder.h"
#include "ir/register_tile.h"
#include "ir/rewrite.h"
#include "passes/analysis/axes.h"
#include "passes/analysis/contraction.h"
#include "passes/analysis/preparable.h"
#include "passes/analysis/view_index.h"
#include "passes/builders/operand_forms.h"

namespace tensmith {
namespace {

// With fewer channels in a group than this, a tap is too short a run of memory to pay for its
// bounds test.
constexpr int64_t kFewChannels = 16;
// So many are reordered in less time than a launch of the convolution takes.
constexpr int64_t kFewWeights = 32 << 10;

// Packing a weight takes about as long as multiplying it by this many rows in float32.
constexpr int64_t kRowsWorthPacking = 96;
// A row of codes is two vectors, whose sums leave registers to unpack them in.
constexpr int64_t kCodeVectors = 2;

// The same [batch..., depth..., columns] tensor, stored as [batch..., panels, depth..., panel].
// That many `steps` of the depth lie together, as the word of a column.
Value store_in_panels(Value weight, int64_t batch_rank, int64_t panel, int64_t steps = 1) {
  const int64_t last = weight.rank() - 1;
  const Expr columns = weight.size(last);
  const Value padded = padded_to(weight, last, round_up(columns, panel));
  Shape split(weight.shape().begin(), weight.shape().end() - 2);
  split.insert(split.end(),
               {floor_div(weight.size(-2), steps), steps, ceil_div(columns, panel), panel});
  Ints order = identity_axes(last);
  order.insert(order.begin() + batch_rank, last + 1);
  order.insert(order.end(), {last + 2, last});
  const Value packed = store_in_order(prims::reshape(padded, split), order);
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
  const DType dtype = compute_type(x.dtype());
  if (x.dtype() == dtype) return x;
  return change_before_views(
      x, [](const Node& view) { return view.prim == Prim::slice; },
      [&](Value source) { return prims::convert(source, dtype); });
}

// Writes the padding out, so that taps need no test, and those of a row may join into one run.
void pad_explicitly(Value& x, Attributes& attributes) {
  Exprs low(x.rank());
  Exprs high(x.rank());
  std::ranges::copy(attributes.exprs("low"), low.begin() + 1);
  std::ranges::copy(attributes.exprs("high"), high.begin() + 1);
  x = zero_padded(x, low, high);
  attributes.set("low", Exprs(x.rank() - 2));
  attributes.set("high", Exprs(x.rank() - 2));
}

// Makes the last axis of the depth a whole number of words.
void pad_to_words(const Node& node, Value& x, Value& weight, int64_t steps) {
  const Expr depth = weight.size(-2);
  const Expr whole = round_up(depth, steps);
  if (whole == depth) return;
  const Expr groups = node.prim == Prim::convolution ? weight.size(0) : 1;
  Shape shape = x.shape();
  shape.back() = groups;
  shape.push_back(depth);
  x = padded_to(prims::reshape(x, shape), x.rank(), whole);
  shape.pop_back();
  shape.back() = groups * whole;
  x = prims::reshape(x, shape);
  weight = padded_to(weight, weight.rank() - 2, whole);
}

class Packer {
 public:
  Packer(const Graph& graph, const Target& target) : preparable_(graph), target_(target) {}

  std::optional<Values> operator()(Graph& graph, const Node& node, Values operands,
                                   const std::vector<Region>& /*regions*/) const {
    Attributes attributes = node.attributes;
    if (node.prim == Prim::unpack) {
      for (Value& part : operands) {
        if (!Placement(part).position.is_constant()) {
          part = store_in_panels(part, 0, code_panel());
        }
      }
    } else if (has_trait(node.prim, trait::contraction)) {
      attributes.set("panel", Expr(pack(node, operands[0], operands[1], attributes)));
    } else {
      return std::nullopt;
    }
    return graph.emit(node.prim, operands, attributes);
  }

 private:
  int64_t code_panel() const { return kCodeVectors * vector_lanes(target_, DType::f32); }

  // Integers are packed in each call if need be, since they have no other kind of tile. So are
  // floats that a matrix unit then takes, except in the batches of attention, which is fused.
  bool gains_from_words(const Node& node, Dot dot, bool is_dense) const {
    const Type& result = node.types[0];
    const Value weight = node.operands[1];
    if (dot != Dot::bf16_pairs) return result.dtype == DType::i32;
    if (result.dtype != DType::f32) return false;
    if (is_dense) return true;
    int64_t least_rows = 1;
    for (int64_t axis = 0; axis + 1 < result.rank() && least_rows < kRowsWorthPacking; ++axis) {
      least_rows *= std::clamp<int64_t>(result.shape[axis].bounds().low, 1, kRowsWorthPacking);
    }
    return (node.prim == Prim::convolution || weight.rank() == 2) &&
           !preparable_.is_fixed(weight) && least_rows >= kRowsWorthPacking &&
           is_for_unit(node, dot);
  }

  bool is_for_unit(const Node& node, std::optional<Dot> dot) const {
    const Value weight = node.operands[1];
    Expr words = dot ? ceil_div(weight.size(-2), steps_of(*dot)) : 0;
    for (int64_t tap = 1; node.prim == Prim::convolution && tap < weight.rank() - 2; ++tap) {
      words = words * weight.size(tap);
    }
    return suits_matrix_unit(target_, dot, words, weight.size(-1));
  }

  std::optional<Dot> dot_for(const Node& node, bool is_dense) const {
    const Value x = node.operands[0];
    const Value weight = node.operands[1];
    const std::optional<Dot> dot = dot_of(target_, x.dtype(), weight.dtype());
    if (!dot || !fills_tile(node) || x.type().element_count() == 0 ||
        weight.type().element_count() == 0 || !gains_from_words(node, *dot, is_dense)) {
      return std::nullopt;
    }
    const bool can_screen = weight.type().is_static() && mod(weight.size(-2), kScreenedSteps) == 0;
    return is_screened(dot) && !can_screen ? std::nullopt : dot;
  }

  // Gives the width of the panels, or 0.
  int64_t pack(const Node& node, Value& x, Value& weight, Attributes& attributes) const {
    const bool is_dense =
        preparable_.is_dense(node.operands[1]) && weight.type().element_count() != 0;
    const std::optional<Dot> dot = dot_for(node, is_dense);
    if (!dot && !(is_float(weight.dtype()) && is_tiled(node))) {
      if (is_dense && is_depthwise(node)) {
        weight = store_with_axis_moved(without_denormals(weight), 0, weight.rank() - 2);
      }
      return 0;
    }
    if (weight.node->prim == Prim::unpack) return code_panel();

    const int64_t steps = dot ? steps_of(*dot) : 1;
    const bool convolves = node.prim == Prim::convolution;
    if (!dot) x = widened(x);
    pad_to_words(node, x, weight, steps);
    int64_t panel = 0;
    if (dot || is_dense) {
      panel = is_for_unit(node, dot)
                  ? kUnitTile
                  : panel_columns(target_, node.types[0].dtype, weight.size(-1), dot);
      weight = store_in_panels(is_dense ? without_denormals(weight) : weight,
                               convolves ? 1 : weight.rank() - 2, panel, steps);
    }
    if (convolves && provably_less_equal(weight.size(-2), kFewChannels - 1)) {
      pad_explicitly(x, attributes);
      // The taps join only if they also follow one another in the weights.
      if (panel == 0 && !preparable_.is_fixed(node.operands[1]) &&
          provably_less_equal(product(weight.shape()), kFewWeights)) {
        weight = prims::clone(weight);
      }
    }
    if (dot && Placement(x).stride(-1) != 1) x = prims::clone(x);
    return panel;
  }

  Preparable preparable_;
  const Target& target_;
};

}  // namespace

Graph pack_weights(const Graph& graph, const Target& target) {
  const Packer packer(graph, target);
  return rewrite(graph, packer);
}

}  // namespace tensmith
