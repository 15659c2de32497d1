// Joining and repeating tensors, and the pure forms of a write through a view.
#pragma once

#include <optional>

#include "ops/padding.h"
#include "ops/scalar.h"

namespace tensmith::ops {

Value cat(const Values& tensors, int64_t dim);
Value stack(const Values& tensors, int64_t dim);
Value repeat(Value x, const Exprs& repeats);
Value repeat_interleave(Value x, const Expr& repeats, std::optional<int64_t> dim);
Value flip(Value x, const Ints& dims);
Value roll(Value x, const Exprs& shifts, const Ints& dims);
// The last axis as the diagonal of new matrices, which are zero elsewhere.
Value diag_embed(Value x, int64_t offset = 0, int64_t dim1 = -2, int64_t dim2 = -1);

// Each gives `x` with the part that the view of the same name selects replaced by `source`.
Value copy(Value x, Value source);
Value slice_scatter(Value x, Value source, int64_t dim, const std::optional<Expr>& start,
                    const std::optional<Expr>& end, int64_t step = 1);
Value select_scatter(Value x, Value source, int64_t dim, const Expr& index);
Value diagonal_scatter(Value x, Value source, int64_t offset, int64_t dim1, int64_t dim2);

}  // namespace tensmith::ops
