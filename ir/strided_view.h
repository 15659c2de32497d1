// A view primitive with concrete sizes, as an offset and strides into its row-major operand.
#pragma once

#include "ir/graph.h"

namespace tensmith {

struct StridedView {
  Ints sizes;
  Ints strides;
  int64_t offset = 0;

  static StridedView row_major(Ints sizes);

  // Calls `visit` with each element's position in the operand, in the view's row-major order.
  template <class Visit>
  void for_each_position(Visit visit) const {
    int64_t count = 1;
    for (int64_t size : sizes) count *= size;
    Ints index(sizes.size());
    int64_t position = offset;
    for (int64_t done = 0; done < count; ++done) {
      visit(position);
      for (size_t axis = sizes.size(); axis-- > 0;) {
        if (++index[axis] < sizes[axis]) {
          position += strides[axis];
          break;
        }
        position -= (sizes[axis] - 1) * strides[axis];
        index[axis] = 0;
      }
    }
  }
};

// Gives an expression of the node its concrete value.
using Evaluator = absl::FunctionRef<int64_t(const Expr&)>;
Ints evaluate_all(const Exprs& exprs, Evaluator value_of);

// An Error if the view would reach outside its operand.
StridedView strided_view(const Node& view, Evaluator value_of);

// The elements of a reduction's result, seen with the operand's sizes.
StridedView reduction_targets(const Ints& operand_sizes, const Ints& axes);

}  // namespace tensmith
