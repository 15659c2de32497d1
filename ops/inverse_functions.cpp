#include "ops/inverse_functions.h"

#include <cmath>
#include <numbers>

#include "ops/arithmetic.h"
#include "ops/complex.h"
#include "ops/complex_functions.h"
#include "ops/creation.h"
#include "ops/formulas.h"
#include "ops/logic.h"
#include "ops/promotion.h"
#include "ops/registration.h"
#include "ops/transcendental.h"

namespace tensmith::ops {
namespace {

// From here on, x + 1 rounds to x; up to here, x * x is finite in float32.
constexpr double kHugeArgument = 1e17;

// asin(x) / x, from a square of at most 1/4.
Value asin_ratio(Value square) {
  return fitted(square, 0, 0.25, [](Precise s) { return std::asin(std::sqrt(s)) / std::sqrt(s); });
}

// asin(x) where x is near 0, and acos(|x|) = 2 asin(sqrt((1 - |x|) / 2)) elsewhere.
Value nearer_arc(Value x, Value near_zero) {
  const Value square = where(near_zero, x * x, 0.5 - 0.5 * abs(x));
  return where(near_zero, x, 2 * sqrt(square)) * asin_ratio(square);
}

// The angle of a point in the first quadrant, from the smaller coordinate over the larger.
Value first_quadrant_angle(Value ratio, Value steep) {
  const Value angle = ratio * fitted(ratio * ratio, 0, 1, [](Precise s) {
                        return std::atan(std::sqrt(s)) / std::sqrt(s);
                      });
  return where(steep, std::numbers::pi / 2 - angle, angle);
}

// log(1 + excess), where 1 + excess approaches 2x.
Value log_of_about_twice(Value x, Value excess) {
  const Value huge = x > kHugeArgument;
  const Value logarithm = log1p(where(huge, x, excess));
  return where(huge, logarithm + std::numbers::ln2, logarithm);
}

// PyTorch's derivatives of atan2 are 0 at the origin.
Value over_squared_radius(Value numerator, Value y, Value x) {
  const Value squares = x * x + y * y;
  return numerator / where(eq(squares, 0), infinity, squares);
}

DERIVATIVE("asin", by_slope<[](Value x, Value) { return rsqrt((1 - x) * (1 + x)); }>);
DERIVATIVE("acos", by_slope<[](Value x, Value) { return -rsqrt((1 - x) * (1 + x)); }>);
DERIVATIVE("atan", by_slope<[](Value x, Value) { return 1 / (x * x + 1); }>);
DERIVATIVE("asinh", by_slope<[](Value x, Value) { return rsqrt(x * x + 1); }>);
DERIVATIVE("acosh", by_slope<[](Value x, Value) { return rsqrt((x - 1) * (x + 1)); }>);
DERIVATIVE("atanh", by_slope<[](Value x, Value) { return 1 / ((1 - x) * (1 + x)); }>);
DERIVATIVE("atan2",
           by_slopes<[](Value y, Value x, Value) { return over_squared_radius(x, y, x); },
                     [](Value y, Value x, Value) { return over_squared_radius(-y, y, x); }>);
DERIVATIVE("hypot", by_slopes<[](Value x, Value, Value length) { return x / length; },
                              [](Value, Value y, Value length) { return y / length; }>);

Value in_other_unit(Value angle, double factor) {
  require_real(angle, "convert the angles");
  return angle * factor;
}
ATEN_OP([](Value x) { return in_other_unit(x, std::numbers::pi / 180); }, "deg2rad(Tensor self)");
ATEN_OP([](Value x) { return in_other_unit(x, 180 / std::numbers::pi); }, "rad2deg(Tensor self)");

}  // namespace

Value asin(Value x) {
  if (is_complex(x.dtype())) return complex_asin(x);
  return real_function("asin", x, [](Value x) {
    const Value near_zero = abs(x) <= 0.5;
    const Value arc = nearer_arc(x, near_zero);
    return where(near_zero, arc, copysign(std::numbers::pi / 2 - arc, x));
  });
}
ATEN_OP(asin, "asin(Tensor self)", "arcsin(Tensor self)");

Value acos(Value x) {
  if (is_complex(x.dtype())) return complex_acos(x);
  return real_function("acos", x, [](Value x) {
    const Value near_zero = abs(x) <= 0.5;
    const Value arc = nearer_arc(x, near_zero);
    return where(near_zero, std::numbers::pi / 2 - arc, where(x < 0, std::numbers::pi - arc, arc));
  });
}
ATEN_OP(acos, "acos(Tensor self)", "arccos(Tensor self)");

Value atan(Value x) {
  if (is_complex(x.dtype())) return complex_atan(x);
  return real_function("atan", x, [](Value x) {
    const Value size = abs(x);
    const Value steep = size > 1;
    return copysign(first_quadrant_angle(where(steep, 1 / size, size), steep), x);
  });
}
ATEN_OP(atan, "atan(Tensor self)", "arctan(Tensor self)");

Value atan2(Value y, Value x) {
  return real_function("atan2", y, x, [](Value y, Value x) {
    const Value height = abs(y), width = abs(x);
    const Value ratio = where(eq(height, width), to(height > 0, x.dtype()),
                              minimum(height, width) / maximum(height, width));
    const Value angle = first_quadrant_angle(ratio, height > width);
    return copysign(where(signbit(x), std::numbers::pi - angle, angle), y);
  });
}
ATEN_OP(atan2, "atan2(Tensor self, Tensor other)", "arctan2(Tensor self, Tensor other)");

Value asinh(Value x) {
  if (is_complex(x.dtype())) return complex_asinh(x);
  return real_function("asinh", x, [](Value x) {
    const Value size = abs(x);
    return copysign(log_of_about_twice(size, size + x * x / (1 + sqrt(x * x + 1))), x);
  });
}
ATEN_OP(asinh, "asinh(Tensor self)", "arcsinh(Tensor self)");

Value acosh(Value x) {
  if (is_complex(x.dtype())) return complex_acosh(x);
  return real_function("acosh", x, [](Value x) {
    return where(x < 1, not_a_number, log_of_about_twice(x, x - 1 + sqrt((x - 1) * (x + 1))));
  });
}
ATEN_OP(acosh, "acosh(Tensor self)", "arccosh(Tensor self)");

Value atanh(Value x) {
  if (is_complex(x.dtype())) return complex_atanh(x);
  return real_function("atanh", x, [](Value x) {
    const Value size = abs(x);
    return copysign(0.5 * log1p(2 * (size / (1 - size))), x);
  });
}
ATEN_OP(atanh, "atanh(Tensor self)", "arctanh(Tensor self)");

// Powers of two bring the larger operand to where its square is a normal number.
Value hypot(Value x, Value y) {
  return real_function("hypot", x, y, [](Value x, Value y) {
    const double limit = x.dtype() == DType::f32 ? 0x1p50 : 0x1p450;
    const double shift = x.dtype() == DType::f32 ? 0x1p90 : 0x1p600;
    const Value size = maximum(abs(x), abs(y));
    const auto scale = [&](double if_large) {
      return where(size > limit, if_large, where(size < 1 / limit, 1 / if_large, full_like(x, 1)));
    };
    const Value a = x * scale(1 / shift), b = y * scale(1 / shift);
    return where(isinf(x) | isinf(y), infinity, sqrt(a * a + b * b) * scale(shift));
  });
}
ATEN_OP(hypot, "hypot(Tensor self, Tensor other)");

}  // namespace tensmith::ops
