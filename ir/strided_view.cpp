#include "ir/strided_view.h"

#include <algorithm>
#include <utility>

#include "ir/error.h"

namespace tensmith {
namespace {

void apply_slice(StridedView& view, const Ints& starts, const Ints& steps, const Ints& sizes) {
  bool empty = std::ranges::count(sizes, 0) != 0;
  for (size_t axis = 0; axis < sizes.size() && !empty; ++axis) {
    int64_t limit = view.sizes[axis];
    __int128 last = starts[axis] + (static_cast<__int128>(sizes[axis] - 1) * steps[axis]);
    if (starts[axis] < 0 || starts[axis] >= limit || last < 0 || last >= limit) {
      fail("cannot take ", sizes[axis], " elements from position ", starts[axis], " in steps of ",
           steps[axis], ": axis ", axis, " has size ", limit);
    }
    view.offset += starts[axis] * view.strides[axis];
    if (sizes[axis] > 1) view.strides[axis] *= steps[axis];
  }
}

void apply_window(StridedView& view, const Attributes& attributes, const Ints& sizes) {
  Ints axes = attributes.ints("axes");
  Ints strides = attributes.ints("strides");
  Ints dilations = attributes.ints("dilations");
  for (size_t i = 0; i < axes.size(); ++i) {
    bool moves = sizes[axes[i]] > 0 && sizes[view.strides.size()] > 1;
    view.strides.push_back(moves ? view.strides[axes[i]] * dilations[i] : 0);
    if (sizes[axes[i]] > 1) view.strides[axes[i]] *= strides[i];
  }
}

}  // namespace

StridedView StridedView::row_major(Ints sizes) {
  Ints strides = to_ints(row_major_strides(to_exprs(sizes)));
  return {.sizes = std::move(sizes), .strides = std::move(strides)};
}

Ints evaluate_all(const Exprs& exprs, Evaluator value_of) {
  Ints values(exprs.size());
  std::ranges::transform(exprs, values.begin(), value_of);
  return values;
}

StridedView strided_view(const Node& view, Evaluator value_of) {
  StridedView result = StridedView::row_major(evaluate_all(view.operands[0].shape(), value_of));
  Ints sizes = evaluate_all(view.types[0].shape, value_of);
  switch (view.prim) {
    case Prim::reshape:
      if (product(to_exprs(sizes)) != product(to_exprs(result.sizes))) {
        fail("cannot reshape ", to_string(to_exprs(result.sizes)), " to ",
             to_string(to_exprs(sizes)), ": the element counts differ");
      }
      return StridedView::row_major(std::move(sizes));
    case Prim::transpose: {
      Ints strides;
      for (int64_t axis : view.attributes.ints("axes")) strides.push_back(result.strides[axis]);
      result.strides = std::move(strides);
      break;
    }
    case Prim::broadcast:
      for (size_t axis = 0; axis < sizes.size(); ++axis) {
        if (result.sizes[axis] == 1) result.strides[axis] = 0;
      }
      break;
    case Prim::slice:
      apply_slice(result, evaluate_all(view.attributes.exprs("starts"), value_of),
                  view.attributes.ints("steps"), sizes);
      break;
    case Prim::window:
      apply_window(result, view.attributes, sizes);
      break;
    case Prim::barrier:
      break;
    default:
      bug(name_of(view.prim), " is not a view");
  }
  result.sizes = std::move(sizes);
  return result;
}

StridedView reduction_targets(const Ints& operand_sizes, const Ints& axes) {
  Ints kept = operand_sizes;
  for (int64_t axis : axes) kept[axis] = 1;
  StridedView targets = StridedView::row_major(std::move(kept));
  for (int64_t axis : axes) targets.strides[axis] = 0;
  targets.sizes = operand_sizes;
  return targets;
}

}  // namespace tensmith
