// The forms that passes give the operands of products: padded, stored in another order, or changed
// before their views.
#pragma once

#include <absl/functional/function_ref.h>

#include "ir/graph.h"
#include "ir/graph_queries.h"

namespace tensmith {

Value zero_padded(Value x, Exprs low, Exprs high);
// With zeros at the end of the axis, which may count from the end.
Value padded_to(Value x, int64_t axis, const Expr& size);

// The same tensor, stored with its axes in that order, or with axis `from` at position `to`.
Value store_in_order(Value x, const Ints& order);
Value store_with_axis_moved(Value x, int64_t from, int64_t to);

// Applies an elementwise `change` to what lies behind the views of `x`, and views the result the
// same way. The first view that `stops` accepts is changed itself.
Value change_before_views(Value x, NodeTest stops, absl::FunctionRef<Value(Value)> change);

}  // namespace tensmith
