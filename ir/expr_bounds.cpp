// What is known of the values of symbolic integers: intervals, and proofs of inequalities.
#include <algorithm>

#include "ir/error.h"
#include "ir/expr_node.h"

namespace tensmith {
namespace symbolic {
namespace {

using Kind = Expr::Kind;

// The end of an interval, in a type where infinity dwarfs every sum and product of finite ends.
__extension__ using Wide = __int128;
constexpr Wide infinity = Wide{1} << 100;

Wide low_of(Bounds bounds) { return bounds.low == lowest ? -infinity : bounds.low; }
Wide high_of(Bounds bounds) { return bounds.high == highest ? infinity : bounds.high; }
bool is_infinite(Wide end) { return end == infinity || end == -infinity; }

// An end that overflows stops short of the other end, so that the bounds are not one value.
Bounds saturate(Wide low, Wide high) {
  return {.low = static_cast<int64_t>(std::clamp<Wide>(low, lowest, highest - 1)),
          .high = static_cast<int64_t>(std::clamp<Wide>(high, lowest + 1, highest))};
}

Wide multiply_ends(Wide a, Wide b) {
  if (a == 0 || b == 0) return 0;
  if (is_infinite(a) || is_infinite(b)) return (a < 0) == (b < 0) ? infinity : -infinity;
  return a * b;
}

Bounds multiply(Bounds a, Bounds b) {
  auto [low, high] =
      std::minmax({multiply_ends(low_of(a), low_of(b)), multiply_ends(low_of(a), high_of(b)),
                   multiply_ends(high_of(a), low_of(b)), multiply_ends(high_of(a), high_of(b))});
  return saturate(low, high);
}

Bounds divide(Bounds a, Bounds b) {
  if (b.low < 0) {
    Wide magnitude = std::max(-low_of(a), high_of(a));
    return saturate(-magnitude, magnitude);
  }
  int64_t least = std::max<int64_t>(b.low, 1);
  int64_t most = std::max<int64_t>(b.high, 1);
  Bounds result;
  if (a.low != lowest) result.low = floor_quotient(a.low, a.low < 0 ? least : most);
  if (a.high != highest) result.high = floor_quotient(a.high, a.high < 0 ? most : least);
  if (b.low > 0) return result;
  return {.low = std::min<int64_t>(result.low, 0), .high = std::max<int64_t>(result.high, 0)};
}

Bounds remainder(Bounds a, Bounds b) {
  Wide high = std::max<Wide>(high_of(b) - 1, 0);
  if (a.low >= 0) high = std::min(high, high_of(a));
  return saturate(std::min<Wide>(low_of(b) + 1, 0), high);
}

Bounds bounds_of_atom(const Expr& atom, std::span<const Expr> positives) {
  Bounds bounds = atom.bounds();
  if (bounds.low < 1 && bounds.high >= 1 && std::ranges::count(positives, atom) > 0) bounds.low = 1;
  return bounds;
}

// Proves that a polynomial is not negative by replacing one atom after another, the deepest first,
// with its worst case: a counter by its extent less one, min(a, b) by a or b, and so on.
class Prover {
 public:
  explicit Prover(std::span<const Expr> positives) : positives_(positives) {}

  bool holds(const Polynomial& claim) {
    Bounds bounds = bounds_of(claim, positives_);
    if (bounds.low >= 0) return true;
    if (bounds.high < 0 || intervals_are_exact(claim) || --steps_left_ < 0) return false;
    for (const Expr& atom : claim.atoms()) {
      auto [weight, rest] = claim.split(atom);
      Bounds sign = bounds_of(weight, positives_);
      if (sign.low >= 0 || sign.high <= 0) {
        Part part{.atom = atom, .weight = weight, .rest = rest, .wants_upper = sign.low < 0};
        return holds_by_structure(part) || holds_at_end(part, part.wants_upper);
      }
      Part part{.atom = atom, .weight = weight, .rest = rest};
      if (holds_at_end(part, false) && holds_at_end(part, true)) return true;
    }
    return false;
  }

 private:
  // The claim `weight * atom + rest >= 0`.
  struct Part {
    Expr atom;
    Polynomial weight;
    Polynomial rest;
    bool wants_upper = false;
  };

  static bool intervals_are_exact(const Polynomial& claim) {
    return std::ranges::all_of(claim.terms(), [](const Term& term) {
      return term.atoms.empty() ||
             (term.atoms.size() == 1 && ExprNode::of(term.atoms[0]).depth == 0);
    });
  }

  bool holds_at(const Part& part, const Polynomial& value) {
    return holds(part.rest.plus(part.weight.times(value)));
  }

  bool holds_at_end(const Part& part, bool upper) {
    Bounds bounds = bounds_of_atom(part.atom, positives_);
    int64_t end = upper ? bounds.high : bounds.low;
    return end != lowest && end != highest && holds_at(part, Expr(end));
  }

  bool holds_by_structure(const Part& part) {
    if (part.atom.kind() == Kind::symbol) {
      std::optional<Expr> extent = part.atom.extent();
      return part.wants_upper && extent && !extent->is_constant() &&
             holds_at(part, Polynomial(*extent).minus(Expr(1)));
    }
    const Expr& a = part.atom.operands()[0];
    const Expr& b = part.atom.operands()[1];
    if (part.atom.kind() == Kind::min || part.atom.kind() == Kind::max) {
      bool either = (part.atom.kind() == Kind::min) == part.wants_upper;
      return either ? holds_at(part, a) || holds_at(part, b)
                    : holds_at(part, a) && holds_at(part, b);
    }
    if (prove_positive(b, positives_) && holds_for_positive_divisor(part, a, b)) return true;
    return part.wants_upper && a.bounds().low >= 0 && b.bounds().low >= 0 && holds_at(part, a);
  }

  bool holds_for_positive_divisor(const Part& part, const Polynomial& x, const Polynomial& d) {
    Polynomial slack = d.minus(Expr(1));
    if (part.atom.kind() == Kind::mod) return part.wants_upper && holds_at(part, slack);
    // d*(x//d) lies in [x - (d - 1), x], and an integer c is not negative if d*c + d - 1 is not.
    Polynomial worst = part.wants_upper ? x : x.minus(slack);
    return holds(part.rest.times(d).plus(part.weight.times(worst)).plus(slack));
  }

  std::span<const Expr> positives_;
  int steps_left_ = 48;  // keeps a false claim cheap
};

}  // namespace

Bounds bounds_of(Kind kind, Bounds a, Bounds b) {
  switch (kind) {
    case Kind::add:
      return saturate(low_of(a) + low_of(b), high_of(a) + high_of(b));
    case Kind::mul:
      return multiply(a, b);
    case Kind::floor_div:
      return divide(a, b);
    case Kind::mod:
      return remainder(a, b);
    case Kind::min:
      return {.low = std::min(a.low, b.low), .high = std::min(a.high, b.high)};
    case Kind::max:
      return {.low = std::max(a.low, b.low), .high = std::max(a.high, b.high)};
    default:
      bug("a constant or a symbol has no operands to take bounds from");
  }
}

Bounds bounds_of(const Polynomial& polynomial, std::span<const Expr> positives) {
  Bounds sum{.low = 0, .high = 0};
  for (const Term& term : polynomial.terms()) {
    Bounds product{.low = term.coefficient, .high = term.coefficient};
    for (const Expr& atom : term.atoms)
      product = multiply(product, bounds_of_atom(atom, positives));
    sum = bounds_of(Kind::add, sum, product);
  }
  return sum;
}

void add_positives(Exprs& positives, const Expr& expr) {
  if (expr.is_constant()) return;
  for (const Expr& positive : ExprNode::of(expr).positives) {
    if (std::ranges::count(positives, positive) == 0) positives.push_back(positive);
  }
}

Exprs implied_positives(const Expr& extent) {
  Exprs positives{extent};
  add_positives(positives, extent);
  auto may_be_new = [&](const Expr& part) {
    return part.bounds().low == 0 && std::ranges::count(positives, part) == 0;
  };
  Polynomial polynomial = extent;
  for (const Expr& atom : polynomial.atoms()) {
    if (may_be_new(atom) && bounds_of(polynomial.split(atom).rest).high <= 0) {
      positives.push_back(atom);
    }
  }
  for (const Expr& symbol : symbols_of(extent)) {
    if (may_be_new(symbol) && substitute(extent, {{symbol, 0}}).bounds().high <= 0) {
      positives.push_back(symbol);
    }
  }
  return positives;
}

bool prove_positive(const Expr& expr, std::span<const Expr> positives) {
  if (expr.bounds().low > 0) return true;
  if (expr.is_constant() || positives.empty()) return false;
  // A product is positive when its factors are, and so is a factor, not negative, of a positive.
  Polynomial left = expr;
  for (const Expr& positive : positives) {
    if (positive == expr) return true;
    if (auto [quotient, rest] = left.split(positive); rest.is_zero()) left = quotient;
  }
  Bounds bounds = bounds_of(left, positives);
  if (bounds.low != 0) return bounds.low > 0;
  Expr scale = left.terms().front().coefficient;
  return std::ranges::any_of(positives, [&](const Expr& positive) {
    return Polynomial(positive).times(scale).split(left).rest.is_zero();
  });
}

bool prove_not_negative(const Polynomial& polynomial, std::span<const Expr> positives) {
  try {
    return Prover(positives).holds(polynomial);
  } catch (const Error& error) {
    if (error.kind() == Error::Kind::internal) throw;
    return false;  // a step overflowed
  }
}

namespace {

// a + gap <= b
bool prove_gap(const Expr& a, const Expr& b, int64_t gap) {
  if (Wide{a.bounds().high} + gap <= b.bounds().low) return true;
  if (Wide{a.bounds().low} + gap > b.bounds().high) return false;
  if (a == b) return gap == 0;
  Exprs positives;
  add_positives(positives, a);
  add_positives(positives, b);
  try {
    return prove_not_negative(Polynomial(b).minus(a).minus(Expr(gap)), positives);
  } catch (const Error& error) {
    if (error.kind() == Error::Kind::internal) throw;
    return false;  // the difference overflowed
  }
}

}  // namespace
}  // namespace symbolic

bool provably_less_equal(const Expr& a, const Expr& b) { return symbolic::prove_gap(a, b, 0); }

bool provably_different(const Expr& a, const Expr& b) {
  return symbolic::prove_gap(a, b, 1) || symbolic::prove_gap(b, a, 1);
}

}  // namespace tensmith
