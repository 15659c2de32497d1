// Comparisons, logical and bitwise operators, and selection by a mask.
#pragma once

#include "ops/scalar.h"

namespace tensmith::ops {

Value eq(const Operand& a, const Operand& b);
Value ne(const Operand& a, const Operand& b);
Value lt(const Operand& a, const Operand& b);
Value le(const Operand& a, const Operand& b);
Value gt(const Operand& a, const Operand& b);
Value ge(const Operand& a, const Operand& b);
Value isnan(Value x);
Value isinf(Value x);
Value isfinite(Value x);

Value logical_not(Value x);
Value logical_and(Value a, Value b);
Value logical_or(Value a, Value b);
Value logical_xor(Value a, Value b);
Value bitwise_not(Value x);
Value bitwise_and(const Operand& a, const Operand& b);
Value bitwise_or(const Operand& a, const Operand& b);
Value bitwise_xor(const Operand& a, const Operand& b);
Value bitwise_right_shift(const Operand& x, const Operand& amount);

Value where(Value condition, const Operand& then, const Operand& otherwise);
Value masked_fill(Value x, Value mask, const Operand& value);
Value tril(Value x, const Expr& diagonal = 0);
Value triu(Value x, const Expr& diagonal = 0);

}  // namespace tensmith::ops
