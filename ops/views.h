// The operators that PyTorch implements as views, here as pure functions.
#pragma once

#include <optional>

#include "ops/scalar.h"

namespace tensmith::ops {

Value reshape(Value x, const Shape& shape);  // one size may be -1
// The leading elements in row-major order, and zeros where there are too few.
Value resize_storage(Value x, const Shape& shape);
Value flatten(Value x, int64_t start_dim = 0, int64_t end_dim = -1);
Value unflatten(Value x, int64_t dim, const Shape& sizes);
Value squeeze(Value x, const Ints& dims);  // leaves an axis alone unless its size is 1
Value squeeze_all(Value x);
Value unsqueeze(Value x, int64_t dim);
Value expand(Value x, const Shape& sizes);  // -1 keeps a size

Value permute(Value x, const Ints& dims);
Value transpose(Value x, int64_t dim0, int64_t dim1);
Value movedim(Value x, const Ints& sources, const Ints& destinations);

// As in Python: negative bounds count from the end, and all are clamped. The step is positive.
Value slice(Value x, int64_t dim, const std::optional<Expr>& start, const std::optional<Expr>& end,
            int64_t step = 1);
Value narrow(Value x, int64_t dim, const Expr& start, const Expr& length);
Value select(Value x, int64_t dim, const Expr& index);
Value diagonal(Value x, int64_t offset, int64_t dim1, int64_t dim2);
Value unfold(Value x, int64_t dim, const Expr& size, int64_t step);

Values split(Value x, const Expr& size, int64_t dim);
Values split_with_sizes(Value x, const Exprs& sizes, int64_t dim);
Values chunk(Value x, int64_t chunks, int64_t dim);
Values unbind(Value x, int64_t dim);

// The elements that `slice` takes from an axis of that size.
struct SliceRange {
  Expr start, length;
};
SliceRange slice_range(const Expr& size, const std::optional<Expr>& start,
                       const std::optional<Expr>& end, int64_t step);
// Those that `narrow` takes, which are required to exist.
SliceRange narrow_range(Value x, int64_t dim, const Expr& start, const Expr& length);

}  // namespace tensmith::ops
