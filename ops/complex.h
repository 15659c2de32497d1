// The parts of complex tensors. Each function also takes real tensors, where that makes sense.
#pragma once

#include "ops/scalar.h"

namespace tensmith::ops {

Value complex(Value real_part, Value imaginary_part);  // broadcasts; both are f32, or both f64
Value polar(Value magnitude, Value phase);
Value real(Value x);  // a real tensor itself
Value imag(Value x);  // zeros for a real tensor
Value conj(Value x);  // a real tensor itself
Value angle(Value x);
Value abs_squared(Value x);  // real; it may overflow where `abs` does not
Value adjoint(Value x);      // the conjugate, with the last two axes swapped

// Between a complex tensor and a real one with a last axis of size 2.
Value view_as_real(Value x);
Value view_as_complex(Value x);

// `function` of each part, or of a real tensor itself. It must be linear over the reals.
Value on_each_part(Value x, absl::FunctionRef<Value(Value)> function);

// Refusals, where `action` completes "cannot ...".
void require_real(Value x, std::string_view action);
void require_inexact(Value x, std::string_view action);  // float or complex

}  // namespace tensmith::ops
