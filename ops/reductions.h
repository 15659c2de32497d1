// Reductions. An empty list of axes means all of them, and a `dtype` converts the input first.
#pragma once

#include <optional>

#include "ops/scalar.h"
#include "ops/shapes.h"

namespace tensmith::ops {

Expr reduced_count(Value x, const Ints& dims);  // of the elements that give one result

// One primitive, with no conversion and no check for an empty axis.
Value reduce(Prim prim, Value x, const Ints& dims, bool keepdim);

// Without a dtype, integers and booleans give i64.
Value sum(Value x, const Ints& dims = {}, bool keepdim = false, OptionalDType dtype = {});
// Undoes a broadcast from that shape, which has the same rank.
Value sum_to_shape(Value x, const Shape& shape);
Value prod(Value x, const Ints& dims = {}, bool keepdim = false, OptionalDType dtype = {});
Value cumsum(Value x, int64_t dim, OptionalDType dtype = {});
Value cumprod(Value x, int64_t dim, OptionalDType dtype = {});

Value mean(Value x, const Ints& dims = {}, bool keepdim = false, OptionalDType dtype = {});
Value variance(Value x, const Ints& dims, const Scalar& correction, bool keepdim);
Value logsumexp(Value x, const Ints& dims, bool keepdim = false);

// These refuse an axis of size 0. The first extreme wins, and NaN is more extreme than any number.
Value amax(Value x, const Ints& dims = {}, bool keepdim = false);
Value amin(Value x, const Ints& dims = {}, bool keepdim = false);
Value argmax(Value x, std::optional<int64_t> dim, bool keepdim = false);
Value argmin(Value x, std::optional<int64_t> dim, bool keepdim = false);
// The largest of some counts, or else the lower bound, as a size that each call binds.
Expr largest_size(Value counts, Bounds bounds = {.low = 0});
// A value of rank 0 that was selected from x. All its equals there, or all NaNs, share its
// derivative.
Value shared_among_equals(Value x, Value value);

// Here an empty list means no axis, and a missing one means all.
Value any(Value x, const std::optional<Ints>& dims = {}, bool keepdim = false);
Value all(Value x, const std::optional<Ints>& dims = {}, bool keepdim = false);
// Like `require`, for a tensor of conditions. It binds -1 if one fails, and else 0. No size has
// these bounds, so `vmap` knows to ask all examples.
constexpr Bounds kVerdictBounds = {.low = -1, .high = 0};
void require_all(Value conditions, Message message);

}  // namespace tensmith::ops
