// Elementwise arithmetic. Of each function's operands, one at least is a tensor.
#pragma once

#include <optional>

#include "ops/scalar.h"

namespace tensmith::ops {

Value add(const Operand& a, const Operand& b, const Scalar& alpha = 1);
Value sub(const Operand& a, const Operand& b, const Scalar& alpha = 1);
Value mul(const Operand& a, const Operand& b);
Value true_divide(const Operand& a, const Operand& b);
Value trunc_divide(const Operand& a, const Operand& b);
Value floor_divide(const Operand& a, const Operand& b);
Value fmod(const Operand& a, const Operand& b);       // takes the dividend's sign
Value remainder(const Operand& a, const Operand& b);  // takes the divisor's sign
Value pow(const Operand& base, const Operand& exponent);
Value maximum(const Operand& a, const Operand& b);
Value minimum(const Operand& a, const Operand& b);
Value clamp(Value x, const std::optional<Operand>& low, const std::optional<Operand>& high);
// The same values. At a bound the input's derivative is 0, as it is for bounds that are scalars.
Value clamp_strictly(Value x, const std::optional<Operand>& low,
                     const std::optional<Operand>& high);
Value lerp(Value start, Value end, const Operand& weight);

Value neg(Value x);
Value abs(Value x);
Value sign(Value x);
Value sgn(Value x);  // also of a complex number, as x / |x|
Value square(Value x);
Value reciprocal(Value x);
Value floor(Value x);
Value ceil(Value x);
Value round(Value x);
Value trunc(Value x);

}  // namespace tensmith::ops
