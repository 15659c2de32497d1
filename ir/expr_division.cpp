// The rules for quotients and remainders, which make reshapes free: an index that was flattened
// comes apart into its counters, and one that was taken apart joins again.
#include <algorithm>
#include <numeric>

#include "ir/expr_node.h"

namespace tensmith {
namespace symbolic {
namespace {

using Kind = Expr::Kind;

int64_t common_divisor(int64_t a, int64_t b) {
  return a == lowest || b == lowest ? 1 : std::gcd(a, b);
}

Term common_factor(const Term& a, const Term& b) {
  Term factor{.coefficient = common_divisor(a.coefficient, b.coefficient)};
  std::ranges::set_intersection(a.atoms, b.atoms, std::back_inserter(factor.atoms), precedes);
  return factor;
}

Term content(const Polynomial& polynomial) {
  Term factor = polynomial.terms().front();
  for (const Term& term : polynomial.terms()) factor = common_factor(factor, term);
  return factor;
}

Expr finish(Polynomial sum) { return recombine(std::move(sum)).to_expr(); }

// x // d or x % d. Both take the same rules in the same order, so that their results fit together.
class Division {
 public:
  Division(Kind kind, const Expr& x, const Expr& d) : kind_(kind), x_(x), d_(d) {
    add_positives(positives_, x);
    add_positives(positives_, d);
  }

  Expr simplify() const {
    if (x_.is_constant() && d_.is_constant()) {
      auto* fold = wants_quotient() ? floor_quotient : floor_remainder;
      return fold(x_.constant(), d_.constant());
    }
    if (x_ == 0 || d_ == 0) return 0;
    if (d_ == 1) return wants_quotient() ? x_ : 0;
    if (d_.bounds().high <= 0) return wants_quotient() ? floor_div(-x_, -d_) : -mod(-x_, -d_);

    bool positive = prove_positive(d_, positives_);
    std::optional<Expr> result = positive ? take_out_multiples() : cancel_whatever_the_divisor();
    if (!result && positive) result = cancel_common_factor();
    if (!result) result = divide_remainder();
    if (!result && wants_quotient()) result = merge_quotients();
    return result ? *result : ExprNode::intern(kind_, {x_, d_});
  }

 private:
  bool wants_quotient() const { return kind_ == Kind::floor_div; }
  Expr again(const Expr& x, const Expr& d) const { return Division(kind_, x, d).simplify(); }

  // Splits x by a positive factor, into the true quotient and remainder where they can be found.
  struct Digits {
    Polynomial high;
    Polynomial low;
    bool exact = false;  // low lies in [0, factor)
  };

  Digits digits(const Expr& factor) const {
    auto [high, low] = Polynomial(x_).split(factor);
    auto carry = [&](int64_t count, bool exact) {
      return Digits{.high = high.plus(Expr(count)),
                    .low = low.minus(Polynomial(factor).times(Expr(count))),
                    .exact = exact};
    };
    if (low.is_zero()) return carry(0, true);
    if (factor.is_constant()) {
      int64_t size = factor.constant();
      Bounds range = high.is_zero() ? x_.bounds() : bounds_of(low, positives_);
      if (range.low != lowest && range.high != highest &&
          floor_quotient(range.low, size) == floor_quotient(range.high, size)) {
        return carry(floor_quotient(range.low, size), true);
      }
      const Term& last = low.terms().back();
      return carry(last.atoms.empty() ? floor_quotient(last.coefficient, size) : 0, false);
    }
    Polynomial most = Polynomial(factor).minus(Expr(1));
    for (int64_t count : {0, -1, 1}) {
      Digits parts = carry(count, true);
      if (prove_not_negative(parts.low, positives_) &&
          prove_not_negative(most.minus(parts.low), positives_)) {
        return parts;
      }
    }
    // Long division by a sum can add terms: l is (l + p) - p.
    if (low.terms().size() >= Polynomial(x_).terms().size()) return {.low = x_};
    return carry(0, false);
  }

  // (d*q + r)//d is q + r//d, and r//d is known when r stays within one period.
  std::optional<Expr> take_out_multiples() const {
    Digits parts = digits(d_);
    if (parts.exact) return finish(wants_quotient() ? parts.high : parts.low);
    if (parts.high.is_zero()) return std::nullopt;
    Expr rest = again(finish(parts.low), d_);
    return wants_quotient() ? finish(parts.high.plus(rest)) : rest;
  }

  // The rules that hold for a divisor of 0 too.
  std::optional<Expr> cancel_whatever_the_divisor() const {
    if (!wants_quotient() && exact_quotient(x_, d_)) return 0;
    Expr factor = common_divisor(content(x_).coefficient, content(d_).coefficient);
    if (factor == 1) return std::nullopt;
    Expr rest = again(floor_div(x_, factor), floor_div(d_, factor));
    return wants_quotient() ? rest : rest * factor;
  }

  // Factors of d that some terms of x share, the larger ones first.
  Exprs candidate_factors() const {
    Exprs factors;
    auto add = [&](const Expr& factor) {
      if (factor != 1 && factor != d_ && std::ranges::count(factors, factor) == 0) {
        factors.push_back(factor);
      }
    };
    Polynomial x = x_;
    Term whole = content(d_);
    Term shared = whole;
    for (const Term& term : x.terms()) {
      if (term.atoms.empty()) continue;
      add(Polynomial(std::vector{common_factor(whole, term)}).to_expr());
      shared = common_factor(shared, term);
    }
    add(Polynomial(std::vector{shared}).to_expr());
    if (d_.kind() == Kind::add) {
      for (const Expr& positive : positives_) add(positive);
    }
    std::ranges::sort(factors, [](const Expr& a, const Expr& b) {
      return a.is_constant() && b.is_constant() ? a.constant() > b.constant() : precedes(a, b);
    });
    return factors;
  }

  // With r in [0, g): (g*y + r)//(g*e) is y//e, and (g*y + r)%(g*e) is g*(y%e) + r.
  std::optional<Expr> cancel_common_factor() const {
    for (const Expr& factor : candidate_factors()) {
      std::optional<Expr> divisor = exact_quotient(d_, factor);
      if (!divisor || !prove_positive(factor, positives_)) continue;
      Digits parts = digits(factor);
      if (!parts.exact) continue;
      Expr rest = again(finish(parts.high), *divisor);
      return wants_quotient() ? rest : finish(Polynomial(rest).times(factor).plus(parts.low));
    }
    return std::nullopt;
  }

  // (y%(d*e))%d is y%d, and (y%(d*e))//d is (y//d)%e.
  std::optional<Expr> divide_remainder() const {
    if (x_.kind() != Kind::mod || d_.bounds().low < 0) return std::nullopt;
    const Expr& y = x_.operands()[0];
    std::optional<Expr> periods = exact_quotient(x_.operands()[1], d_);
    if (!periods || !prove_positive(*periods, positives_)) return std::nullopt;
    return wants_quotient() ? mod(floor_div(y, d_), *periods) : mod(y, d_);
  }

  // (y//a + w)//d is (y + a*w)//(a*d).
  std::optional<Expr> merge_quotients() const {
    if (d_.bounds().low < 0) return std::nullopt;
    Polynomial x = x_;
    for (const Term& term : x.terms()) {
      if (term.coefficient != 1 || term.atoms.size() != 1) continue;
      const Expr& inner = term.atoms.front();
      if (inner.kind() != Kind::floor_div) continue;
      const Expr& a = inner.operands()[1];
      if (inner == x_ ? a.bounds().low < 0 : !prove_positive(a, positives_)) continue;
      return floor_div(finish(x.minus(inner).times(a).plus(inner.operands()[0])), a * d_);
    }
    return std::nullopt;
  }

  Kind kind_;
  Expr x_;
  Expr d_;
  Exprs positives_;
};

// Joins the remainder x%d in a sum with the digit above it.
std::optional<Polynomial> join_digit(const Polynomial& sum, const Exprs& atoms,
                                     const Expr& remainder) {
  const Expr& x = remainder.operands()[0];
  const Expr& d = remainder.operands()[1];
  Polynomial quotient = ExprNode::of(remainder).quotient;
  Exprs quotient_atoms = quotient.atoms();
  if (quotient_atoms.empty()) return std::nullopt;
  const Expr& mark = quotient_atoms.front();
  auto is_positive = [&](const Expr& divisor) {
    Exprs positives;
    for (const Expr& atom : atoms) add_positives(positives, atom);
    return prove_positive(divisor, positives);
  };

  // d*(x//d) + x%d is x.
  if (sum.contains(mark)) {
    auto [weight, rest] = sum.split(remainder);
    Polynomial joined = rest.plus(weight.times(Polynomial(x).minus(quotient.times(d))));
    if (!joined.contains(mark) && is_positive(d)) return joined;
  }
  // d*((x//d + w)%e) + x%d is (x + d*w)%(d*e).
  for (const Expr& upper : atoms) {
    if (upper.kind() != Kind::mod || upper == remainder) continue;
    Polynomial y = upper.operands()[0];
    const Expr& e = upper.operands()[1];
    if (!y.contains(mark)) continue;
    Polynomial w = y.minus(quotient);
    Polynomial weight = sum.split(remainder).quotient;
    Polynomial rest = sum.minus(weight.times(Polynomial(upper).times(d).plus(remainder)));
    if (w.contains(mark) || rest.contains(upper) || !is_positive(d) || !is_positive(e)) continue;
    return rest.plus(weight.times(mod(finish(w.times(d).plus(x)), d * e)));
  }
  return std::nullopt;
}

bool has_remainder(const Term& term) {
  return std::ranges::any_of(term.atoms, [](const Expr& atom) { return atom.kind() == Kind::mod; });
}

}  // namespace

Polynomial recombine(Polynomial sum) {
  while (sum.terms().size() > 1 && std::ranges::any_of(sum.terms(), has_remainder)) {
    Exprs atoms = sum.atoms();
    std::optional<Polynomial> joined;
    for (const Expr& atom : atoms) {
      if (!joined && atom.kind() == Kind::mod) joined = join_digit(sum, atoms, atom);
    }
    if (!joined) break;
    sum = std::move(*joined);
  }
  return sum;
}

}  // namespace symbolic

Expr floor_div(const Expr& a, const Expr& b) {
  return symbolic::Division(Expr::Kind::floor_div, a, b).simplify();
}

Expr mod(const Expr& a, const Expr& b) {
  return symbolic::Division(Expr::Kind::mod, a, b).simplify();
}

Expr ceil_div(const Expr& a, const Expr& b) {
  if (b.bounds().low < 0 || (a.is_constant() && b.is_constant())) return -floor_div(-a, b);
  return floor_div(a + (b - 1), b);
}

Expr round_up(const Expr& a, const Expr& multiple) { return ceil_div(a, multiple) * multiple; }

std::optional<Expr> exact_quotient(const Expr& a, const Expr& b) {
  if (b == 0) return std::nullopt;
  auto [quotient, rest] = symbolic::Polynomial(a).split(b);
  if (!rest.is_zero()) return std::nullopt;
  return symbolic::finish(std::move(quotient));
}

}  // namespace tensmith
