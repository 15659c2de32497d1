#include "passes/gpu_products.h"

#include "ir/builder.h"
#include "ir/rewrite.h"
#include "passes/analysis/contraction.h"
#include "passes/analysis/preparable.h"
#include "passes/analysis/view_index.h"
#include "passes/builders/operand_forms.h"

namespace tensmith {
namespace {

constexpr int64_t kPackBits = 128;
constexpr int64_t kNarrowestCopyBits = 32;  // of those that are asynchronous
// With so many columns, the tiles read the first operand several times, and a padded copy pays.
constexpr int64_t kManyColumns = 256;

int64_t pack_of(Value x) { return kPackBits / bit_width(x.dtype()); }

bool has_whole_packs(Value x, int64_t axis) { return mod(x.size(axis), pack_of(x)) == 0; }

// Whether neighbours along the axis are neighbours in the tensor that `x` views.
bool runs_along(Value x, int64_t axis) { return Placement(x).stride(axis) == 1; }

bool has_packs(Value weight) {
  return (runs_along(weight, -1) && has_whole_packs(weight, -1)) ||
         (runs_along(weight, -2) && has_whole_packs(weight, -2));
}

// Both get zeros, so an infinity in either meets none of them. Gives whether anything changed.
bool pad_depth(Value& x, Value& weight, int64_t multiple) {
  const Expr depth = round_up(x.size(-1), multiple);
  if (depth == x.size(-1)) return false;
  x = padded_to(x, -1, depth);
  weight = padded_to(weight, -2, depth);
  return true;
}

// Dot products need no second launch if the weights run along the depth.
void arrange_matmul(const Node& node, Value& x, Value& weight) {
  // Copies of 4-byte elements are asynchronous at any alignment.
  const bool is_padded = bit_width(x.dtype()) == 16 && !has_few_rows(node) && !has_packs(x) &&
                         provably_less_equal(kManyColumns, weight.size(-1)) &&
                         pad_depth(x, weight, pack_of(x));
  const bool wants_depth =
      has_few_rows(node) || (!has_packs(weight) && has_whole_packs(weight, -2));
  if (is_padded || (wants_depth && !runs_along(weight, -2))) {
    weight = store_with_axis_moved(weight, weight.rank() - 1, weight.rank() - 2);
  }
}

// Tensor cores wait for their operands, so up to twice the work is a fair price for wider copies.
// Padding takes a pass over the image, which pays if its copies could not be asynchronous, or if
// they are the narrowest and each tap repeats them.
bool pad_channels(Value& x, Value& filter) {
  if (filter.size(0) != 1 || !x.size(-1).is_constant()) return false;
  const bool has_taps = product(std::span(filter.shape()).first(filter.rank() - 2)) != 1;
  const int64_t wanted_bits = has_taps ? 2 * kNarrowestCopyBits : kNarrowestCopyBits;
  if (mod(x.size(-1) * bit_width(x.dtype()), wanted_bits) == 0) return false;
  const auto multiple = static_cast<int64_t>(std::bit_ceil<uint64_t>(x.size(-1).constant()));
  const int64_t narrowest = kNarrowestCopyBits / bit_width(x.dtype());
  return pad_depth(x, filter, std::clamp(multiple, narrowest, pack_of(x)));
}

// The filter is [groups, taps..., inputs, outputs].
void arrange_convolution(Value& x, Value& filter, bool on_tensor_cores) {
  const bool is_padded = on_tensor_cores && pad_channels(x, filter);
  if (!is_padded && has_packs(filter)) return;
  // Fused multiply-adds like their second operands in neighbouring registers.
  if (!has_whole_packs(filter, -1) || (on_tensor_cores && has_whole_packs(filter, -2))) {
    filter = store_with_axis_moved(filter, filter.rank() - 1, 1);
  } else {
    filter = prims::clone(filter);
  }
}

// Neighbouring threads take neighbouring groups.
void arrange_depthwise(Value& filter) {
  if (runs_along(filter, 0)) return;
  filter = store_with_axis_moved(filter, 0, filter.rank() - 2);
}

}  // namespace

Graph arrange_gpu_products(const Graph& graph, const Target& target) {
  const Preparable preparable(graph);
  return rewrite(graph,
                 [&](Graph& out, const Node& node, Values operands,
                     const std::vector<Region>&) -> std::optional<Values> {
                   if (!has_trait(node.prim, trait::contraction)) return std::nullopt;
                   Value& x = operands[0];
                   Value& weight = operands[1];
                   // Weights that a product expands on their way in stay as small as they are.
                   const bool is_dense = preparable.is_dense(node.operands[1]);
                   if ((!is_dense && preparable.is_fixed(node.operands[1])) ||
                       x.type().element_count() == 0 || weight.type().element_count() == 0) {
                     return std::nullopt;
                   }
                   if (is_depthwise(node)) {
                     arrange_depthwise(weight);
                   } else if (is_tiled(node) && node.prim == Prim::convolution) {
                     arrange_convolution(x, weight,
                                         bit_width(x.dtype()) == 16 ||
                                             (x.dtype() == DType::f32 && target.allows_tf32));
                   } else if (is_tiled(node) && is_dense) {
                     arrange_matmul(node, x, weight);
                   }
                   return out.emit(node.prim, operands, node.attributes);
                 });
}

}  // namespace tensmith
