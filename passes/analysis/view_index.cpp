#include "passes/analysis/view_index.h"

#include "ir/error.h"
#include "ir/graph_queries.h"
#include "ir/kernel.h"

namespace tensmith {
namespace {

// Axes that both shapes share at either end keep their index; only the middle is divided up.
Exprs reshape_index(const Exprs& index, const Shape& from, const Shape& to) {
  Exprs result(to.size());
  size_t from_begin = 0;
  size_t to_begin = 0;
  size_t from_end = from.size();
  size_t to_end = to.size();
  while (from_begin < from_end && to_begin < to_end) {
    if (from[from_begin] == to[to_begin]) {
      result[to_begin++] = index[from_begin++];
    } else if (from[from_end - 1] == to[to_end - 1]) {
      result[--to_end] = index[--from_end];
    } else if (from[from_begin] == 1) {
      ++from_begin;
    } else if (to[to_begin] == 1) {
      ++to_begin;
    } else if (from[from_end - 1] == 1) {
      --from_end;
    } else if (to[to_end - 1] == 1) {
      --to_end;
    } else {
      const size_t rank = from_end - from_begin;
      const Expr position = flatten(std::span(index).subspan(from_begin, rank),
                                    std::span(from).subspan(from_begin, rank));
      const Exprs middle = unflatten(position, std::span(to).subspan(to_begin, to_end - to_begin));
      std::ranges::copy(middle, result.begin() + static_cast<ptrdiff_t>(to_begin));
      break;
    }
  }
  return result;
}

Exprs window_index(const Node& window, const Exprs& index) {
  const int64_t rank = window.operands[0].rank();
  const Ints axes = window.attributes.ints("axes");
  const Ints strides = window.attributes.ints("strides");
  const Ints dilations = window.attributes.ints("dilations");
  Exprs result(index.begin(), index.begin() + rank);
  for (size_t i = 0; i < axes.size(); ++i) {
    result[axes[i]] = result[axes[i]] * strides[i] + index[rank + i] * dilations[i];
  }
  return result;
}

}  // namespace

Exprs counters_over(const Shape& shape, std::string_view prefix) {
  Exprs counters;
  for (const Expr& size : shape) {
    counters.push_back(size == 1 ? Expr(0) : Expr::counter(concat(prefix, counters.size()), size));
  }
  return counters;
}

Exprs operand_index(const Node& view, const Exprs& index) {
  const Shape& shape = view.operands[0].shape();
  Exprs result(shape.size());
  switch (view.prim) {
    case Prim::reshape:
      return reshape_index(index, view.types[0].shape, shape);
    case Prim::barrier:
      return index;
    case Prim::window:
      return window_index(view, index);
    case Prim::transpose: {
      const Ints axes = view.attributes.ints("axes");
      for (size_t axis = 0; axis < axes.size(); ++axis) result[axes[axis]] = index[axis];
      return result;
    }
    case Prim::broadcast:
      for (size_t axis = 0; axis < shape.size(); ++axis) {
        if (shape[axis] != 1) result[axis] = index[axis];
      }
      return result;
    case Prim::slice: {
      const Exprs& starts = view.attributes.exprs("starts");
      const Exprs& steps = view.attributes.exprs("steps");
      for (size_t axis = 0; axis < shape.size(); ++axis) {
        result[axis] = starts[axis] + index[axis] * steps[axis];
      }
      return result;
    }
    default:
      bug(name_of(view.prim), " is not a view");
  }
}

Exprs result_index(const Node& view, const Exprs& index) {
  if (view.prim == Prim::reshape) {
    return reshape_index(index, view.operands[0].shape(), view.types[0].shape);
  }
  if (view.prim == Prim::slice) return index;
  Exprs result;
  for (int64_t axis : view.attributes.ints("axes")) result.push_back(index[axis]);
  return result;
}

Placement::Placement(Value view) : base(view), counters(counters_over(view.shape(), "i")) {
  Exprs index = counters;
  for (; has_trait(base.node->prim, trait::view); base = base.node->operands[0]) {
    index = operand_index(*base.node, index);
  }
  position = flatten(index, base.shape());
}

const Expr& Placement::counter(int64_t axis) const {
  return counters[axis < 0 ? axis + std::ssize(counters) : axis];
}

int64_t Placement::stride(int64_t axis) const {
  if (counter(axis).is_constant()) return 0;
  const std::optional<Expr> step = stride_along(position, counter(axis));
  return step && step->is_constant() ? step->constant() : 0;
}

bool Placement::varies_along(int64_t axis) const {
  return !counter(axis).is_constant() && depends_on(position, counter(axis));
}

bool Placement::repeats_in_runs(int64_t axis, int64_t length) const {
  if (!varies_along(axis)) return true;
  const Expr step = Expr::counter("step", length);
  const Expr run = Expr::counter("run", ceil_div(extent_of(counter(axis)), length));
  return !depends_on(substitute(position, {{counter(axis), run * length + step}}), step);
}

bool counts_along(Value index, int64_t axis) {
  if (index.node->prim == Prim::broadcast) index = index.node->operands[0];
  return without_reshapes(index).node->prim == Prim::iota &&
         index.size(axis) == index.type().element_count();
}

}  // namespace tensmith
