// The elementary functions of a complex tensor, on their principal branches. The operators of the
// same names call them. On a branch cut, the sign of a zero part tells the side.
#pragma once

#include "ops/scalar.h"

namespace tensmith::ops {

Value complex_abs(Value z);
Value complex_sign(Value z);
Value complex_sqrt(Value z);
Value complex_exp(Value z);
Value complex_expm1(Value z);
Value complex_log(Value z);
Value complex_log1p(Value z);
Value complex_pow(Value base, Value exponent);  // of one dtype

Value complex_sin(Value z);
Value complex_cos(Value z);
Value complex_tan(Value z);
Value complex_sinh(Value z);
Value complex_cosh(Value z);
Value complex_tanh(Value z);

Value complex_asin(Value z);
Value complex_acos(Value z);
Value complex_atan(Value z);
Value complex_asinh(Value z);
Value complex_acosh(Value z);
Value complex_atanh(Value z);

}  // namespace tensmith::ops
