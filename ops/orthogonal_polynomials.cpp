// The classical orthogonal polynomials, of a degree that each element has for itself. As in
// PyTorch, the degree is truncated, a negative one gives 0, and there is no derivative.
#include <cmath>

#include "ir/builder.h"
#include "ir/known_values.h"
#include "ops/arithmetic.h"
#include "ops/complex.h"
#include "ops/creation.h"
#include "ops/formulas.h"
#include "ops/inverse_functions.h"
#include "ops/logic.h"
#include "ops/promotion.h"
#include "ops/reductions.h"
#include "ops/registration.h"
#include "ops/shapes.h"
#include "ops/transcendental.h"

namespace tensmith::ops {
namespace {

constexpr int kLongestUnrolledDegree = 8;

std::optional<double> known_degree(Value degree) {
  const std::optional<Element> known = splat_value(degree);
  return known ? std::optional(std::get<double>(*known)) : std::nullopt;
}

// The polynomial of degree k + 1, from those of the degrees k and k - 1.
using NextTerm = absl::FunctionRef<Value(Value k, Value current, Value previous)>;

// The elements that are `skipped` get no particular value, and keep nobody waiting.
Value by_recurrence(Value degree, Value first, OptionalValue skipped, NextTerm next) {
  const auto is_active = [&](const Values& v) {
    const Value active = (degree > to(v[0], first.dtype())) & ~isnan(v[1]);
    return skipped ? active & ~*skipped : active;
  };
  const auto step = [&](const Values& v) {
    return Values{v[0] + 1, where(is_active(v), next(to(v[0], first.dtype()), v[1], v[2]), v[1]),
                  v[1]};
  };
  Values state = {ones(first.graph(), {}, DType::i64), first, full_like(first, 1)};
  if (const double known = known_degree(degree).value_or(infinity);
      known <= kLongestUnrolledDegree) {
    for (int k = 1; k < known; ++k) state = step(state);
  } else {
    state = prims::while_loop(state, [&](const Values& v) { return any(is_active(v)); }, step);
  }
  return where(eq(degree, 0), 1, state[1]);
}

Value sign_of_parity(Value degree) { return 1 - 2 * (degree - 2 * floor(0.5 * degree)); }

enum class ChebyshevKind : uint8_t { t, u, v, w };

// In [-1, 1]. Mirroring x swaps the last two kinds. An angle that is tiny but not 0 gives the
// limits.
Value chebyshev_by_angle(ChebyshevKind kind, Value x, Value n) {
  const Value angle = maximum(acos(abs(x)), 0x1p-100);
  const Value negative = x < 0;
  const auto signed_as_x = [&](Value y) { return where(negative, sign_of_parity(n) * y, y); };
  if (kind == ChebyshevKind::t) return signed_as_x(cos(n * angle));
  if (kind == ChebyshevKind::u) return signed_as_x(sin((n + 1) * angle) / sin(angle));
  return signed_as_x(where(kind == ChebyshevKind::w ? negative : ~negative,
                           cos((n + 0.5) * angle) / cos(0.5 * angle),
                           sin((n + 0.5) * angle) / sin(0.5 * angle)));
}

template <ChebyshevKind kind, bool shifted>
Value chebyshev(Value x, Value degree) {
  if (shifted) x = 2 * x - 1;
  Value first = kind == ChebyshevKind::t ? x : 2 * x;
  if (kind == ChebyshevKind::v) first = first - 1;
  if (kind == ChebyshevKind::w) first = first + 1;
  const auto next = [&](Value /*k*/, Value current, Value previous) {
    return 2 * x * current - previous;
  };
  if (known_degree(degree).value_or(infinity) <= kLongestUnrolledDegree) {
    return by_recurrence(degree, first, {}, next);
  }
  const Value by_angle = (degree > kLongestUnrolledDegree) & (abs(x) <= 1);
  return where(by_angle, chebyshev_by_angle(kind, x, degree),
               by_recurrence(degree, first, by_angle, next));
}

// The physicists' have a scale of 2. PyTorch gives NaN beyond a degree at which they overflow.
template <int scale>
Value hermite(Value x, Value degree) {
  const Value too_high = degree > (x.dtype() == DType::f64 ? 512 : 128);
  return where(
      too_high, not_a_number,
      by_recurrence(degree, scale * x, too_high, [&](Value k, Value current, Value previous) {
        return scale * x * current - scale * k * previous;
      }));
}

Value laguerre(Value x, Value degree) {
  return by_recurrence(degree, 1 - x, eq(x, 0), [&](Value k, Value current, Value previous) {
    return ((2 * k + (1 - x)) * current - k * previous) / (k + 1);
  });
}

Value legendre(Value x, Value degree) {
  const Value at_end = eq(abs(x), 1);
  return where(at_end, where(x < 0, sign_of_parity(degree), 1),
               by_recurrence(degree, x, at_end, [&](Value k, Value current, Value previous) {
                 return ((2 * k + 1) * x * current - k * previous) / (k + 1);
               }));
}

template <Value (*family)(Value, Value)>
Value orthogonal_polynomial(const Operand& x, const Operand& degree) {
  return promoted(Promotion::to_float, {x, degree}, [](const Values& wide) {
    require_real(wide[0], "take an orthogonal polynomial of");
    const Values v = broadcast_tensors({detach(wide[0]), detach(wide[1])});
    if (const std::optional<double> n = known_degree(v[1]); n && *n >= 0 && *n < 0x1p63) {
      return family(v[0], full_like(v[1], std::trunc(*n)));
    }
    const Value valid = (v[1] > -1) & (v[1] < 0x1p63);
    return where(valid, family(v[0], where(valid, trunc(v[1]), 0)), 0);
  });
}

#define POLYNOMIAL_OP(name, ...)                                                      \
  ATEN_OP(orthogonal_polynomial<__VA_ARGS__>, "special_" name "(Tensor x, Tensor n)", \
          "special_" name ".x_scalar(Scalar x, Tensor n)",                            \
          "special_" name ".n_scalar(Tensor x, Scalar n)")
POLYNOMIAL_OP("chebyshev_polynomial_t", chebyshev<ChebyshevKind::t, false>);
POLYNOMIAL_OP("chebyshev_polynomial_u", chebyshev<ChebyshevKind::u, false>);
POLYNOMIAL_OP("chebyshev_polynomial_v", chebyshev<ChebyshevKind::v, false>);
POLYNOMIAL_OP("chebyshev_polynomial_w", chebyshev<ChebyshevKind::w, false>);
POLYNOMIAL_OP("shifted_chebyshev_polynomial_t", chebyshev<ChebyshevKind::t, true>);
POLYNOMIAL_OP("shifted_chebyshev_polynomial_u", chebyshev<ChebyshevKind::u, true>);
POLYNOMIAL_OP("shifted_chebyshev_polynomial_v", chebyshev<ChebyshevKind::v, true>);
POLYNOMIAL_OP("shifted_chebyshev_polynomial_w", chebyshev<ChebyshevKind::w, true>);
POLYNOMIAL_OP("hermite_polynomial_h", hermite<2>);
POLYNOMIAL_OP("hermite_polynomial_he", hermite<1>);
POLYNOMIAL_OP("laguerre_polynomial_l", laguerre);
POLYNOMIAL_OP("legendre_polynomial_p", legendre);

}  // namespace
}  // namespace tensmith::ops
