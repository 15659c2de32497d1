// Sums and products in canonical form: products distribute, and like terms merge.
#include <algorithm>

#include "ir/error.h"
#include "ir/expr_node.h"
#include "ir/limits.h"

namespace tensmith::symbolic {
namespace {

using Kind = Expr::Kind;

bool leads(const Term& a, const Term& b) {
  if (a.atoms.size() != b.atoms.size()) return a.atoms.size() > b.atoms.size();
  return std::ranges::lexicographical_compare(a.atoms, b.atoms, precedes);
}

Term to_term(const Expr& expr) {
  Term term;
  for (const Expr& factor : expr.kind() == Kind::mul ? expr.operands() : std::span(&expr, 1)) {
    if (factor.is_constant()) {
      term.coefficient = factor.constant();
    } else {
      term.atoms.push_back(factor);
    }
  }
  return term;
}

Expr from_term(const Term& term) {
  if (term.atoms.empty()) return term.coefficient;
  if (term.coefficient == 1 && term.atoms.size() == 1) return term.atoms.front();
  Exprs factors;
  factors.reserve(term.atoms.size() + 1);
  if (term.coefficient != 1) factors.emplace_back(term.coefficient);
  factors.insert(factors.end(), term.atoms.begin(), term.atoms.end());
  return ExprNode::intern(Kind::mul, std::move(factors));
}

std::optional<Term> divide_term(const Term& term, const Term& divisor) {
  if (floor_remainder(term.coefficient, divisor.coefficient) != 0) return std::nullopt;
  Term quotient;
  size_t matched = 0;
  for (const Expr& atom : term.atoms) {
    if (matched < divisor.atoms.size() && atom == divisor.atoms[matched]) {
      ++matched;
    } else {
      quotient.atoms.push_back(atom);
    }
  }
  if (matched < divisor.atoms.size()) return std::nullopt;
  quotient.coefficient = floor_quotient(term.coefficient, divisor.coefficient);
  return quotient;
}

void require_few_terms(size_t count) {
  if (count > limits::kExprTerms) fail("a size has more than ", limits::kExprTerms, " terms");
}

}  // namespace

int64_t checked_add(int64_t a, int64_t b) {
  int64_t sum = 0;
  if (__builtin_add_overflow(a, b, &sum)) fail("a size overflows 64 bits: ", a, " + ", b);
  return sum;
}

int64_t checked_mul(int64_t a, int64_t b) {
  int64_t product = 0;
  if (__builtin_mul_overflow(a, b, &product)) fail("a size overflows 64 bits: ", a, " * ", b);
  return product;
}

int64_t floor_quotient(int64_t a, int64_t b) {
  if (b == 0) return 0;
  if (b == -1) return checked_mul(a, -1);
  return (a / b) - (a % b != 0 && (a < 0) != (b < 0) ? 1 : 0);
}

int64_t floor_remainder(int64_t a, int64_t b) {
  if (b == 0 || b == -1) return 0;
  int64_t remainder = a % b;
  return remainder != 0 && (remainder < 0) != (b < 0) ? remainder + b : remainder;
}

Polynomial::Polynomial(const Expr& expr) {
  if (expr.kind() == Kind::add) {
    terms_.reserve(expr.operands().size());
    for (const Expr& operand : expr.operands()) terms_.push_back(to_term(operand));
  } else if (expr != 0) {
    terms_.push_back(to_term(expr));
  }
}

Polynomial::Polynomial(std::vector<Term> terms) : terms_(std::move(terms)) {
  if (!std::ranges::is_sorted(terms_, leads)) std::ranges::sort(terms_, leads);
  for (size_t i = 1; i < terms_.size(); ++i) {
    if (terms_[i].atoms != terms_[i - 1].atoms) continue;
    terms_[i].coefficient = checked_add(terms_[i].coefficient, terms_[i - 1].coefficient);
    terms_[i - 1].coefficient = 0;
  }
  std::erase_if(terms_, [](const Term& term) { return term.coefficient == 0; });
  require_few_terms(terms_.size());
}

bool Polynomial::contains(const Expr& atom) const {
  return std::ranges::any_of(
      terms_, [&](const Term& term) { return std::ranges::count(term.atoms, atom) > 0; });
}

Exprs Polynomial::atoms() const {
  Exprs atoms;
  for (const Term& term : terms_) {
    for (const Expr& atom : term.atoms) {
      if (std::ranges::count(atoms, atom) == 0) atoms.push_back(atom);
    }
  }
  std::ranges::sort(atoms, [](const Expr& a, const Expr& b) {
    int deeper = ExprNode::of(a).depth - ExprNode::of(b).depth;
    return deeper != 0 ? deeper > 0 : precedes(a, b);
  });
  return atoms;
}

Expr Polynomial::to_expr() const {
  if (terms_.empty()) return 0;
  if (terms_.size() == 1) return from_term(terms_.front());
  Exprs operands;
  operands.reserve(terms_.size());
  for (const Term& term : terms_) operands.push_back(from_term(term));
  return ExprNode::intern(Kind::add, std::move(operands));
}

// Long division. Each step replaces the leading term by lesser ones, so it ends.
Polynomial::Split Polynomial::split(const Polynomial& factor) const {
  if (factor.is_zero()) return {.rest = *this};
  Split parts;
  Polynomial left = *this;
  for (size_t next = 0; next < left.terms_.size();) {
    std::optional<Term> step = divide_term(left.terms_[next], factor.terms_.front());
    if (!step) {
      parts.rest.terms_.push_back(left.terms_[next++]);
      continue;
    }
    parts.quotient.terms_.push_back(*step);
    require_few_terms(parts.quotient.terms_.size());
    if (factor.terms_.size() == 1) {
      ++next;
    } else {
      left = left.minus(factor.times(Polynomial(std::vector{*step})));
    }
  }
  return parts;
}

Polynomial Polynomial::plus(const Polynomial& other) const {
  std::vector<Term> terms;
  terms.reserve(terms_.size() + other.terms_.size());
  std::ranges::merge(terms_, other.terms_, std::back_inserter(terms), leads);
  return Polynomial(std::move(terms));
}

Polynomial Polynomial::minus(const Polynomial& other) const {
  Polynomial negated = other;
  for (Term& term : negated.terms_) term.coefficient = checked_mul(term.coefficient, -1);
  return plus(negated);
}

Polynomial Polynomial::times(const Polynomial& other) const {
  if (is_zero() || other.is_zero()) return {};
  require_few_terms(terms_.size() * other.terms_.size());
  if (terms_.front().atoms.size() + other.terms_.front().atoms.size() > limits::kExprDegree) {
    fail("a size is a product of more than ", limits::kExprDegree, " factors");
  }
  std::vector<Term> terms;
  terms.reserve(terms_.size() * other.terms_.size());
  for (const Term& a : terms_) {
    for (const Term& b : other.terms_) {
      Term& term = terms.emplace_back();
      term.coefficient = checked_mul(a.coefficient, b.coefficient);
      std::ranges::merge(a.atoms, b.atoms, std::back_inserter(term.atoms), precedes);
    }
  }
  return Polynomial(std::move(terms));
}

}  // namespace tensmith::symbolic
