// Conversions of one element, as the `convert` primitive defines them.
#pragma once

#include "ir/type.h"

namespace tensmith {

// Floats round to nearest, ties to even; the 16-bit ones by way of float32. A float becomes an
// integer by truncating to a saturated i64, NaN giving 0. Integers wrap, and nonzero is true.
Element convert_element(Element value, DType from, DType to);

// The same, for a value that is an f64 or an i64.
Element convert_element(Element value, DType to);

// The values of an integer or boolean type that an int64 can hold too.
Bounds range_of(DType dtype);

}  // namespace tensmith
