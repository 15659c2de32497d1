// Tensors made from sizes and scalars. Without a dtype, the scalars decide it.
#pragma once

#include "ops/scalar.h"

namespace tensmith::ops {

Value full(Graph& graph, const Shape& shape, const Scalar& value, OptionalDType dtype = {});
Value full_like(Value x, const Scalar& value, OptionalDType dtype = {});
Value zeros(Graph& graph, const Shape& shape, OptionalDType dtype = {});
Value ones(Graph& graph, const Shape& shape, OptionalDType dtype = {});
Value arange(Graph& graph, const Scalar& start, const Scalar& end, const Scalar& step = 1,
             OptionalDType dtype = {});
Value eye(Graph& graph, const Expr& rows, const Expr& columns, OptionalDType dtype = {});

}  // namespace tensmith::ops
