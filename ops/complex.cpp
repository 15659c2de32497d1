#include "ops/complex.h"

#include <numbers>

#include "ir/builder.h"
#include "ir/error.h"
#include "ops/arithmetic.h"
#include "ops/creation.h"
#include "ops/derivatives.h"
#include "ops/inverse_functions.h"
#include "ops/logic.h"
#include "ops/promotion.h"
#include "ops/registration.h"
#include "ops/shapes.h"
#include "ops/transcendental.h"
#include "ops/views.h"

namespace tensmith::ops {
namespace {

void require_complex(Value x, std::string_view action) {
  if (!is_complex(x.dtype()))
    fail("cannot ", action, " ", to_string(x.type()), ": it is not complex");
}

void require_complex_parts(Value a, Value b) {
  require_same_dtype(a, b, "make complex numbers of");
  if (a.dtype() != DType::f32 && a.dtype() != DType::f64) {
    fail("cannot make complex numbers of ", to_string(a.type()),
         ": the parts must be f32 or f64 (complex32 is not supported)");
  }
}

Value phase_tangent(Value z, Value /*phase*/, Value dz) {
  const Value zero = eq(z, 0);
  return where(zero, 0, imag(dz / where(zero, 1, z)));
}
DERIVATIVE("angle", unary<phase_tangent>);

Value conjugate_transpose_of_matrix(Value x) {
  if (x.rank() != 0 && x.rank() != 2) {
    fail("cannot take .H of ", to_string(x.type()), ": it takes a matrix; use .mH for a batch");
  }
  return adjoint(x);
}
ATEN_OP(conjugate_transpose_of_matrix, "matrix_H(Tensor(a) self) -> Tensor(a)");

// PyTorch's lazy conjugation and negation are applied at once, so nothing is left to resolve.
ATEN_OP([](Value x) { return x; }, "resolve_conj(Tensor(a) self) -> Tensor(a)",
        "resolve_neg(Tensor(a) self) -> Tensor(a)");
ATEN_OP(neg, "_neg_view(Tensor(a) self) -> Tensor(a)", "_neg_view_copy(Tensor self)");

ATEN_OP([](Value x) { return eq(imag(x), 0); }, "isreal(Tensor self)");

}  // namespace

Value complex(Value real_part, Value imaginary_part) {
  require_complex_parts(real_part, imaginary_part);
  return prims::apply(Prim::complex, broadcast_tensors({real_part, imaginary_part}));
}
ATEN_OP(complex, "complex(Tensor real, Tensor imag)");

// PyTorch's derivative takes the magnitude as that of the result, and so is 0 at 0.
Value polar(Value magnitude, Value phase) {
  require_complex_parts(magnitude, phase);
  magnitude = with_derivative_of(abs(magnitude), magnitude);
  return complex(magnitude * cos(phase), magnitude * sin(phase));
}
ATEN_OP(polar, "polar(Tensor abs, Tensor angle)");

Value real(Value x) { return is_complex(x.dtype()) ? prims::apply(Prim::real, {x}) : x; }
ATEN_OP(real, "real(Tensor(a) self) -> Tensor(a)");

Value imag(Value x) {
  return is_complex(x.dtype()) ? prims::apply(Prim::imag, {x}) : full_like(x, 0);
}
ATEN_OP(
    [](Value x) {
      require_complex(x, "take the imaginary part of");
      return imag(x);
    },
    "imag(Tensor(a) self) -> Tensor(a)");

Value conj(Value x) { return is_complex(x.dtype()) ? complex(real(x), -imag(x)) : x; }
ATEN_OP(conj, "conj(Tensor(a) self) -> Tensor(a)", "_conj(Tensor(a) self) -> Tensor(a)",
        "_conj_copy(Tensor self)", "conj_physical(Tensor self)", "_conj_physical(Tensor self)");

Value angle(Value x) {
  if (is_complex(x.dtype())) {
    return with_derivative("angle", x, [](Value z) { return atan2(imag(z), real(z)); });
  }
  return in_float(x, [](Value x) {
    return detach(where(isnan(x), x, where(x < 0, full_like(x, std::numbers::pi), 0)));
  });
}
ATEN_OP(angle, "angle(Tensor self)");

Value abs_squared(Value x) {
  return is_complex(x.dtype()) ? abs_squared(real(x)) + abs_squared(imag(x)) : x * x;
}

Value adjoint(Value x) {
  if (x.rank() == 1) {
    fail("cannot take the adjoint of ", to_string(x.type()), ": it is not a matrix or a batch");
  }
  return conj(x.rank() == 0 ? x : transpose(x, -2, -1));
}
ATEN_OP(adjoint, "adjoint(Tensor(a) self) -> Tensor(a)", "mH(Tensor(a) self) -> Tensor(a)");

Value view_as_real(Value x) {
  require_complex(x, "take pairs of floats from");
  const Shape column = join(x.shape(), {1});
  return prims::cat({prims::reshape(real(x), column), prims::reshape(imag(x), column)}, x.rank());
}
ATEN_OP(view_as_real, "view_as_real(Tensor(a) self) -> Tensor(a)",
        "view_as_real_copy(Tensor self)");

Value view_as_complex(Value x) {
  const auto message = [&] {
    return concat("cannot view ", to_string(x.type()), " as complex: its last size must be 2");
  };
  if (x.rank() == 0) fail(message());
  x = restate_axis(x, x.rank() - 1, agree(x.graph(), x.size(-1), 2, message));
  return complex(select(x, -1, 0), select(x, -1, 1));
}
ATEN_OP(view_as_complex, "view_as_complex(Tensor(a) self) -> Tensor(a)",
        "view_as_complex_copy(Tensor self)");

Value on_each_part(Value x, absl::FunctionRef<Value(Value)> function) {
  if (!is_complex(x.dtype())) return function(x);
  const Value real_part = function(real(x));
  return complex(real_part, function(imag(x)));
}

void require_real(Value x, std::string_view action) {
  if (is_complex(x.dtype())) {
    fail("cannot ", action, " ", to_string(x.type()), ": complex numbers are not supported here");
  }
}

void require_inexact(Value x, std::string_view action) {
  if (!is_inexact(x.dtype())) {
    fail("cannot ", action, " ", to_string(x.type()),
         ": convert it to a floating-point or complex type");
  }
}

}  // namespace tensmith::ops
