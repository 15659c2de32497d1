// Conversions of the narrow types (ir/type.h), as formulas over their bits.
#pragma once

#include "ops/scalar.h"

namespace tensmith::ops {

bool is_narrow_float(DType dtype);
// The least and greatest value of an integer type of up to 32 bits, narrow or not.
Bounds integer_range(DType dtype);

// The same numbers as f32, u8 or i8. A tensor of another type is left as it is.
Value widen_narrow(Value x);

// How a number becomes a narrow float.
struct Narrowing {
  enum class Direction : uint8_t { up, down, nearest };

  bool saturate = true;  // else an overflow gives infinity, or NaN where the type has none
  Direction direction = Direction::up;  // for f8e8m0; the others round to nearest, ties to even
};

// Like `to`, between any types. Narrow integers wrap, as the others do.
Value cast(Value x, DType dtype, const Narrowing& narrowing = {});

// Splits each u8 of the last axis into fields of 2, 4 or 8 bits, the lowest first.
Value unpack_bits(Value bytes, int64_t bits);

}  // namespace tensmith::ops
