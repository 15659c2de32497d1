// Axes, broadcasting, and the agreement of symbolic sizes.
#pragma once

#include <absl/functional/function_ref.h>

#include <string>
#include <string_view>

#include "ir/graph.h"

namespace tensmith::ops {

// An axis in [-rank, rank) as one in [0, rank). A tensor of rank 0 accepts 0 and -1.
int64_t wrap_axis(int64_t axis, int64_t rank);
int64_t existing_axis(Value x, int64_t axis);    // likewise, but refuses a tensor of rank 0
Ints wrap_axes(const Ints& axes, int64_t rank);  // ascending; refuses a repeated axis
Ints axis_range(int64_t begin, int64_t end);

Shape sizes_between(Value x, int64_t begin, int64_t end);
Shape with_size(Shape shape, int64_t axis, Expr size);
Shape with_sizes(Value x, int64_t begin, int64_t end, const Shape& sizes);  // for those axes
Shape join(Shape first, const Shape& second);

// One value for each of `count` spatial axes, from that many or from one.
Ints per_axis(const Ints& values, int64_t count, std::string_view name);
void require_positive(const Ints& values, std::string_view name);

// Built only when it is needed.
using Message = absl::FunctionRef<std::string()>;

// An Error now if the condition never holds, and a check on each call if it may not.
void require(Graph& graph, const Expr& condition, Message message);
Expr is_at_most(const Expr& a, const Expr& b);
void require_sizes(Graph& graph, const Shape& shape);  // that none is negative
// Requires two sizes to be equal, and gives the simpler, which `restate` can then put in a shape.
Expr agree(Graph& graph, const Expr& a, const Expr& b, Message message);
// Requires the tensors to be of one size on that axis, and restates them to the first one's.
Values agree_on_axis(Values tensors, int64_t axis, Message message);
// The same tensor, under sizes that are known to be equal to its own.
Value restate(Value x, const Shape& shape);
Value restate_axis(Value x, int64_t axis, Expr size);
// `role` names the tensor, as in "a bias". `conform` requires the shape, and restates to it.
void require_rank(Value x, int64_t rank, std::string_view role);
Value conform(Value x, const Shape& shape, std::string_view role);

// The constant 1 stretches. All other sizes must agree, so a symbolic size never stretches.
Shape broadcast_shapes(Graph& graph, const Shape& a, const Shape& b);
Value align_to(Value x, const Shape& shape);  // all of broadcast_to but the stretching
Value broadcast_to(Value x, const Shape& shape);
Values broadcast_tensors(const Values& tensors);
Value with_rank(Value x, int64_t rank);  // adds leading axes of size 1

// For sizes that should divide: it cancels symbolic factors, though they may be 0.
Expr quotient(const Expr& dividend, const Expr& divisor);
// A size that is computed from floats: `value` has rank 0, and holds a whole number.
Expr size_from(Value value);

// A vector as a tensor of that rank, which is of size 1 on every other axis.
Value along_axis(Value vector, int64_t axis, int64_t rank);

}  // namespace tensmith::ops
