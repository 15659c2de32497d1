// Reads and writes at positions that a tensor gives. Every position is checked on each call.
#pragma once

#include <vector>

#include "ops/compaction.h"  // IWYU pragma: export
#include "ops/scalar.h"

namespace tensmith::ops {

// Adds the size to the negative entries, and gives i64.
Value wrap_indices(Value indices, const Expr& size);
// Row-major positions as a coordinate for each axis, or as one for a shape without axes. Only the
// first can exceed its size.
Values coordinates_in(const Shape& shape, Value positions);

// An index for each axis of x, which counts as a vector if it has rank 0. Those of `gather` and
// `scatter`, where the other axes of the indices lie over those of x; and those of whole slices.
Values scatter_positions(Value x, int64_t dim, Value indices);
Values slice_positions(Value x, int64_t dim, Value indices);
// The corner of `source` that `scatter` writes, in the shape of one of its positions.
Value scatter_updates(const Operand& source, DType dtype, Value positions);

// These refuse negative indices. `take_axis` is NumPy's `take`: the axes of `indices` replace
// `dim`.
Value take_axis(Value x, int64_t dim, Value indices);
Value embedding(Value weight, Value indices);
Value index_select(Value x, int64_t dim, Value indices);
Value gather(Value x, int64_t dim, Value indices);
Value scatter(Value x, int64_t dim, Value indices, const Operand& source);
Value scatter_add(Value x, int64_t dim, Value indices, Value source);

// NumPy's advanced indexing: a missing index takes the whole axis, a boolean one selects, and a
// negative entry counts from the end.
Value index(Value x, const std::vector<OptionalValue>& indices);
Value index_put(Value x, const std::vector<OptionalValue>& indices, Value values,
                bool accumulate = false);

}  // namespace tensmith::ops
