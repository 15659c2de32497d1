#include "frontend/aten/strides.h"

#include <algorithm>

#include "ir/builder.h"
#include "ir/error.h"
#include "ops/scalar.h"
#include "ops/shapes.h"

namespace tensmith::aten {
namespace {

// The axes from the outermost in memory to the innermost, if they leave no gap and no overlap.
std::optional<Ints> memory_order(const Shape& sizes, const Exprs& strides) {
  Ints remaining = ops::axis_range(0, std::ssize(sizes));
  Ints order;
  Expr stride = 1;
  while (!remaining.empty()) {
    auto next = std::ranges::find_if(remaining, [&](int64_t a) { return sizes[a] == Expr(1); });
    if (next == remaining.end()) {
      next = std::ranges::find_if(remaining, [&](int64_t a) { return strides[a] == stride; });
    }
    if (next == remaining.end()) return std::nullopt;
    stride = stride * sizes[*next];
    order.insert(order.begin(), *next);
    remaining.erase(next);
  }
  return order;
}

Value view_memory(Value memory, const Shape& sizes, const Exprs& strides, const Expr& offset) {
  Graph& graph = memory.graph();
  if (const std::optional<Ints> order = memory_order(sizes, strides)) {
    const Expr count = product(sizes);
    ops::require(graph,
                 min(ops::is_at_most(0, offset), ops::is_at_most(offset + count, memory.size(0))),
                 [] { return "as_strided reaches outside its tensor"; });
    Shape stored;
    Ints axes(sizes.size());
    for (const int64_t axis : *order) {
      axes[axis] = std::ssize(stored);
      stored.push_back(sizes[axis]);
    }
    return prims::transpose(prims::reshape(prims::slice_axis(memory, 0, offset, count), stored),
                            axes);
  }
  using ops::operator+, ops::operator*;
  Value positions = prims::full(graph, {DType::i64, sizes}, int64_t{0}) + offset;
  for (int64_t axis = 0; axis < std::ssize(sizes); ++axis) {
    positions = positions + prims::positions(graph, sizes, axis) * strides[axis];
  }
  return prims::gather(memory, {positions});
}

bool can_view(const captured::Layout& layout, const Shape& sizes) {
  // Neighbouring axes without a gap between them form a run, and no new axis may span two runs.
  size_t next = sizes.size();
  Expr viewed = 1;
  Expr passed = 1;
  std::optional<Expr> continuing_stride;
  for (size_t axis = layout.sizes.size(); axis-- > 0;) {
    if (layout.sizes[axis] == Expr(1)) continue;
    if (continuing_stride && layout.strides[axis] != *continuing_stride) {
      while (viewed != passed && next > 0) viewed = viewed * sizes[--next];
      if (viewed != passed) return false;
    }
    passed = passed * layout.sizes[axis];
    continuing_stride = layout.strides[axis] * layout.sizes[axis];
  }
  return true;
}

Expr innermost_stride(const captured::Layout& layout) {
  for (size_t axis = layout.sizes.size(); axis-- > 0;) {
    if (layout.sizes[axis] != Expr(1)) return layout.strides[axis];
  }
  return 1;
}

}  // namespace

// `ravel` copies even where a view with gaps is possible, which shows in the result's stride.
bool is_reshaped_view(const captured::Layout& source, const captured::Layout& result) {
  return can_view(source, result.sizes) && innermost_stride(source) == innermost_stride(result);
}

bool is_contiguous(const captured::Layout& layout, bool channels_last) {
  Ints order = ops::axis_range(0, std::ssize(layout.sizes));
  if (channels_last && order.size() < 4) return false;
  if (channels_last) std::rotate(order.begin() + 1, order.begin() + 2, order.end());
  Expr stride = 1;
  for (size_t i = order.size(); i-- > 0;) {
    const Expr& size = layout.sizes[order[i]];
    if (size != 1 && layout.strides[order[i]] != stride) return product(layout.sizes) == 0;
    stride = stride * size;
  }
  return true;
}

bool is_same_layout(const captured::Layout& a, const captured::Layout& b) {
  return a.dtype == b.dtype && a.device == b.device && a.sizes == b.sizes &&
         a.strides == b.strides && a.offset == b.offset;
}

Expr in_actual_sizes(const Expr& recorded, const captured::Layout& layout, const Shape& shape) {
  Substitution actual;
  for (const Expr& symbol : symbols_of(recorded)) {
    const auto size = std::ranges::find(layout.sizes, symbol);
    if (size == layout.sizes.end()) {
      fail("cannot tell the stride or offset ", to_string(recorded),
           " from the tensor's sizes; clone the tensor first");
    }
    actual[symbol] = shape.at(size - layout.sizes.begin());
  }
  return substitute(recorded, actual);
}

View strided_view(const captured::Layout& base, Shape sizes, Exprs strides, Expr offset) {
  if (sizes.size() != strides.size()) fail("as_strided needs one stride for each size");
  std::optional<Ints> order = memory_order(base.sizes, base.strides);
  if (!order) {
    fail("as_strided would read memory between the elements of its tensor; export the model with ",
         "a contiguous one");
  }
  return {[order = std::move(*order), sizes = std::move(sizes), strides = std::move(strides),
           offset = std::move(offset)](Value x) {
    const Value memory = prims::reshape(prims::transpose(x, order), {x.type().element_count()});
    return view_memory(memory, sizes, strides, offset);
  }};
}

}  // namespace tensmith::aten
