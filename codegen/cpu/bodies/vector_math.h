// Transcendental functions of scalars and vectors. In float32 they are inline polynomials, good to
// a few units in the last place and exact about NaN, infinities and signed zeros. In float64, and
// for pow and fmod, each lane calls libm.
#pragma once

#include "codegen/cpu/bodies/builder.h"

namespace tensmith::cpu {

Val exp(Val x);
Val expm1(Val x);
Val log(Val x);
Val log1p(Val x);
Val sin(Val x);
Val cos(Val x);
Val tanh(Val x);
Val erf(Val x);
Val pow(Val x, Val y);
Val fmod(Val x, Val y);

}  // namespace tensmith::cpu
