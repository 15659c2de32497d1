#include "passes/split_reductions.h"

#include <algorithm>

#include "ir/builder.h"
#include "ir/rewrite.h"

namespace tensmith {
namespace {

// With this many rows, the threads have tasks enough.
constexpr int64_t kManyRows = 8;
// A smaller tensor is reduced in the time that a second launch takes.
constexpr int64_t kMinElements = 32 << 10;
// A part holds about this many elements, which fit the first-level cache.
constexpr int64_t kPartElements = 4 << 10;
// Keeps the parts' results small beside the tensor.
constexpr int64_t kMinPartLength = 32;
// How far a part's length may be from the wanted one, as a factor.
constexpr int64_t kSlack = 2;

// Reduces the axes from number `inner` on, and then the others.
Value in_two_steps(Prim prim, Value x, const Ints& axes, ptrdiff_t inner) {
  const Value parts = prims::reduce(prim, x, {axes.begin() + inner, axes.end()});
  return prims::reduce(prim, parts, {axes.begin(), axes.begin() + inner});
}

// The same, with axis number `cut` in runs of `length`, which belong to the first step.
Value in_runs(Prim prim, Value x, const Ints& axes, ptrdiff_t cut, int64_t length) {
  const int64_t axis = axes[cut];
  const Expr runs = floor_div(x.size(axis), length);
  Shape split = x.shape();
  split[axis] = length;
  split.insert(split.begin() + axis, runs);
  Ints split_axes(axes.begin(), axes.begin() + cut + 1);
  for (const int64_t inner : std::span(axes).subspan(cut)) split_axes.push_back(inner + 1);
  Shape result = x.shape();
  for (const int64_t reduced : axes) result[reduced] = 1;

  const Value head = prims::reshape(prims::slice_axis(x, axis, 0, runs * length), split);
  const Value total = prims::reshape(in_two_steps(prim, head, split_axes, cut + 1), result);
  const Expr rest = mod(x.size(axis), length);
  if (rest == 0) return total;
  const Value tail = prims::reduce(prim, prims::slice_axis(x, axis, runs * length, rest), axes);
  return prims::apply(combiner_of(prim), {total, tail});
}

int64_t run_length(const Expr& size, int64_t wanted) {
  for (int64_t length = wanted * kSlack; length * kSlack >= wanted; --length) {
    if (mod(size, length) == 0) return length;
  }
  return wanted;
}

std::optional<Value> split(Prim prim, Value x, const Ints& axes) {
  if (axes.empty() || compute_type(x.dtype()) != x.dtype() || x.dtype() == DType::boolean) {
    return std::nullopt;
  }
  Shape kept = x.shape();
  for (const int64_t axis : axes) kept[axis] = 1;
  const Expr rows = product(std::span(kept).first(axes.back()));
  const Expr columns = product(std::span(kept).subspan(axes.back()));
  const Expr elements = x.type().element_count();
  // Of unknown sizes, only a reduction to one value is worth the risk of a needless launch.
  const bool is_long = rows * columns == 1 ? !provably_less_equal(elements, kMinElements - 1)
                                           : provably_less_equal(kMinElements, elements);
  if (!is_long || !provably_less_equal(rows, kManyRows - 1) || !columns.is_constant()) {
    return std::nullopt;
  }
  int64_t wanted = std::max(kPartElements / columns.constant(), kMinPartLength);
  for (ptrdiff_t cut = std::ssize(axes) - 1; cut >= 0; --cut) {
    const Expr size = x.size(axes[cut]);
    if (provably_less_equal(size, wanted * kSlack)) {
      wanted /= std::max<int64_t>(size.bounds().high, 1);
      if (wanted < kSlack && cut > 0) return in_two_steps(prim, x, axes, cut);
    } else if (!size.is_constant() && cut > 0) {
      return in_two_steps(prim, x, axes, cut);
    } else {
      return in_runs(prim, x, axes, cut, run_length(size, wanted));
    }
  }
  return std::nullopt;
}

}  // namespace

Graph split_reductions(const Graph& graph) {
  return rewrite(graph,
                 [](Graph&, const Node& node, const Values& operands,
                    const std::vector<Region>&) -> std::optional<Values> {
                   if (!has_trait(node.prim, trait::reduction)) return std::nullopt;
                   const std::optional<Value> result =
                       split(node.prim, operands[0], node.attributes.ints("axes"));
                   return result ? std::optional(Values{*result}) : std::nullopt;
                 });
}

}  // namespace tensmith
