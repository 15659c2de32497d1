// What PyTorch's strides decide: whether an operator copies, and what `as_strided` sees.
#pragma once

#include "frontend/aten/tensors.h"

namespace tensmith::aten {

// Whether a reshaping operator that turned the one into the other gave a view.
bool is_reshaped_view(const captured::Layout& source, const captured::Layout& result);

bool is_contiguous(const captured::Layout& layout, bool channels_last);

// Whether a conversion from one to the other has nothing to do.
bool is_same_layout(const captured::Layout& a, const captured::Layout& b);

// A stride or an offset of the layout, in terms of the sizes that the tensor has now.
Expr in_actual_sizes(const Expr& recorded, const captured::Layout& layout, const Shape& shape);

// The view of a base with that layout. The offset counts from the base's first element.
View strided_view(const captured::Layout& base, Shape sizes, Exprs strides, Expr offset);

}  // namespace tensmith::aten
