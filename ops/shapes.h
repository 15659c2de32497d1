// Axes, broadcasting, and the agreement of symbolic sizes.
#pragma once

#include <absl/functional/function_ref.h>

#include <string>
#include <string_view>

#include "ir/graph.h"

namespace tensmith::ops {

// An axis in [-rank, rank) as one in [0, rank). A tensor of rank 0 accepts 0 and -1.
int64_t wrap_axis(int64_t axis, int64_t rank);
Ints wrap_axes(const Ints& axes, int64_t rank);  // ascending; refuses a repeated axis
Ints axis_range(int64_t begin, int64_t end);

Shape sizes_between(Value x, int64_t begin, int64_t end);
Shape with_size(Shape shape, int64_t axis, Expr size);
// One value for each of `count` spatial axes, from that many or from one.
Ints per_axis(const Ints& values, int64_t count, std::string_view name);

// Built only when it is needed.
using Message = absl::FunctionRef<std::string()>;

// An Error now if the condition never holds, and a check on each call if it may not.
void require(Graph& graph, const Expr& condition, Message message);
Expr is_at_most(const Expr& a, const Expr& b);
// Requires two sizes to be equal, and gives the simpler, which `restate` can then put in a shape.
Expr agree(Graph& graph, const Expr& a, const Expr& b, Message message);
// The same tensor, under sizes that are known to be equal to its own.
Value restate(Value x, const Shape& shape);
Value restate_axis(Value x, int64_t axis, Expr size);

// The constant 1 stretches. All other sizes must agree, so a symbolic size never stretches.
Shape broadcast_shapes(Graph& graph, const Shape& a, const Shape& b);
Value broadcast_to(Value x, const Shape& shape);
Values broadcast_tensors(const Values& tensors);

// A vector as a tensor of that rank, which is of size 1 on every other axis.
Value along_axis(Value vector, int64_t axis, int64_t rank);

}  // namespace tensmith::ops
