// Arithmetic on symbolic integers, and the walks over them. Division is in expr_division.cpp.
#include "ir/expr.h"

#include <absl/container/flat_hash_set.h>

#include <algorithm>

#include "ir/expr_node.h"

namespace tensmith {
namespace {

using Kind = Expr::Kind;
using symbolic::Polynomial;

void add_candidates(Kind kind, const Expr& expr, Exprs& candidates) {
  if (expr.kind() != kind) {
    candidates.push_back(expr);
    return;
  }
  for (const Expr& operand : expr.operands()) add_candidates(kind, operand, candidates);
}

// A min or max is a chain of pairs over its candidates, in order, less those that cannot win.
Expr extreme(Kind kind, const Expr& a, const Expr& b) {
  auto beats = [kind](const Expr& x, const Expr& y) {
    return kind == Kind::min ? provably_less_equal(x, y) : provably_less_equal(y, x);
  };
  if (beats(a, b)) return a;
  if (beats(b, a)) return b;

  Exprs candidates;
  add_candidates(kind, a, candidates);
  add_candidates(kind, b, candidates);
  std::ranges::sort(candidates, symbolic::precedes);
  if (candidates.size() > 2) {
    Exprs kept;
    for (const Expr& candidate : candidates) {
      if (std::ranges::any_of(kept, [&](const Expr& x) { return beats(x, candidate); })) continue;
      std::erase_if(kept, [&](const Expr& x) { return beats(candidate, x); });
      kept.push_back(candidate);
    }
    candidates = std::move(kept);
  }
  Expr chain = candidates.front();
  for (const Expr& next : std::span(candidates).subspan(1)) {
    chain = ExprNode::intern(kind, {chain, next});
  }
  return chain;
}

Expr combine(Kind kind, const Exprs& operands) {
  switch (kind) {
    case Kind::add: {
      Polynomial sum;
      for (const Expr& operand : operands) sum = sum.plus(operand);
      return recombine(std::move(sum)).to_expr();
    }
    case Kind::mul:
      return product(operands);
    case Kind::floor_div:
      return floor_div(operands[0], operands[1]);
    case Kind::mod:
      return mod(operands[0], operands[1]);
    default:
      return extreme(kind, operands[0], operands[1]);
  }
}

int64_t combine(Kind kind, int64_t a, int64_t b) {
  switch (kind) {
    case Kind::add:
      return symbolic::checked_add(a, b);
    case Kind::mul:
      return symbolic::checked_mul(a, b);
    case Kind::floor_div:
      return symbolic::floor_quotient(a, b);
    case Kind::mod:
      return symbolic::floor_remainder(a, b);
    default:
      return kind == Kind::min ? std::min(a, b) : std::max(a, b);
  }
}

// An expression shares its parts, so a walk that forgets the deep ones could take exponential time.
bool worth_remembering(const Expr& expr) { return ExprNode::of(expr).depth > 4; }

Expr replace(const Expr& expr, const Substitution& replacements, Substitution& done) {
  if (expr.is_constant()) return expr;
  if (expr.kind() == Kind::symbol) {
    auto found = replacements.find(expr);
    return found == replacements.end() ? expr : found->second;
  }
  if (auto found = done.find(expr); found != done.end()) return found->second;
  Exprs operands;
  operands.reserve(expr.operands().size());
  for (const Expr& operand : expr.operands()) {
    operands.push_back(replace(operand, replacements, done));
  }
  Expr result =
      std::ranges::equal(operands, expr.operands()) ? expr : combine(expr.kind(), operands);
  done.emplace(expr, result);
  return result;
}

int64_t value_of_tree(const Expr& expr, absl::FunctionRef<int64_t(const Expr&)> value_of,
                      absl::flat_hash_map<Expr, int64_t>& done) {
  if (expr.is_constant()) return expr.constant();
  if (expr.kind() == Kind::symbol) return value_of(expr);
  if (worth_remembering(expr)) {
    if (auto found = done.find(expr); found != done.end()) return found->second;
  }
  int64_t value = value_of_tree(expr.operands().front(), value_of, done);
  for (const Expr& operand : expr.operands().subspan(1)) {
    value = combine(expr.kind(), value, value_of_tree(operand, value_of, done));
  }
  if (worth_remembering(expr)) done.emplace(expr, value);
  return value;
}

// Adds the symbols whose bit is in `mask`.
void add_symbols(const Expr& expr, uint64_t mask, Exprs& symbols, absl::flat_hash_set<Expr>& done) {
  if (expr.is_constant() || (ExprNode::of(expr).symbol_mask & mask) == 0) return;
  if (expr.kind() == Kind::symbol) {
    if (std::ranges::count(symbols, expr) == 0) symbols.push_back(expr);
    return;
  }
  if (worth_remembering(expr) && !done.insert(expr).second) return;
  for (const Expr& operand : expr.operands()) add_symbols(operand, mask, symbols, done);
}

Exprs symbols_within(const Expr& expr, uint64_t mask) {
  Exprs symbols;
  absl::flat_hash_set<Expr> done;
  add_symbols(expr, mask, symbols, done);
  return symbols;
}

}  // namespace

Expr operator+(const Expr& a, const Expr& b) {
  if (a.is_constant() && b.is_constant()) return symbolic::checked_add(a.constant(), b.constant());
  if (a == 0) return b;
  if (b == 0) return a;
  return recombine(Polynomial(a).plus(b)).to_expr();
}

Expr operator-(const Expr& a, const Expr& b) { return a == b ? 0 : a + (-b); }
Expr operator-(const Expr& a) { return a * -1; }

Expr operator*(const Expr& a, const Expr& b) {
  if (a.is_constant() && b.is_constant()) return symbolic::checked_mul(a.constant(), b.constant());
  if (a == 1) return b;
  if (b == 1) return a;
  return recombine(Polynomial(a).times(b)).to_expr();
}

Expr product(std::span<const Expr> factors) {
  if (std::ranges::count(factors, Expr(0)) > 0) return 0;
  Expr result = 1;
  for (const Expr& factor : factors) result = result * factor;
  return result;
}

Expr min(const Expr& a, const Expr& b) { return extreme(Kind::min, a, b); }
Expr max(const Expr& a, const Expr& b) { return extreme(Kind::max, a, b); }

Expr is_less(const Expr& a, const Expr& b) {
  if (a.bounds().high < b.bounds().low) return 1;
  if (provably_less_equal(b, a)) return 0;
  // A number read from data can be any int64, so it is clamped before a subtraction can overflow.
  if (b.is_constant() && a.bounds() == Bounds{}) return b - max(min(a, b), b - 1);
  if (a.is_constant() && b.bounds() == Bounds{}) return max(min(b, a + 1), a) - a;
  return min(max(b - a, 0), 1);
}

Expr is_equal(const Expr& a, const Expr& b) { return 1 - max(is_less(a, b), is_less(b, a)); }

Expr select(const Expr& condition, const Expr& then, const Expr& otherwise) {
  if (condition.is_constant()) return condition != 0 ? then : otherwise;
  return (condition * then) + ((1 - condition) * otherwise);
}

Expr substitute(const Expr& expr, const Substitution& replacements) {
  Substitution done;
  return replace(expr, replacements, done);
}

int64_t evaluate(const Expr& expr, absl::FunctionRef<int64_t(const Expr& symbol)> value_of) {
  absl::flat_hash_map<Expr, int64_t> done;
  return value_of_tree(expr, value_of, done);
}

Exprs symbols_of(const Expr& expr) { return symbols_within(expr, ~uint64_t{0}); }

bool depends_on(const Expr& expr, const Expr& symbol) {
  if (symbol.is_constant()) return false;  // a counter of extent 1
  return std::ranges::count(symbols_within(expr, ExprNode::of(symbol).symbol_mask), symbol) > 0;
}

std::optional<Expr> stride_along(const Expr& expr, const Expr& symbol) {
  if (!depends_on(expr, symbol)) return 0;
  auto [stride, rest] = Polynomial(expr).split(symbol);
  auto depends = [&](const Expr& atom) { return depends_on(atom, symbol); };
  if (std::ranges::any_of(stride.atoms(), depends) || std::ranges::any_of(rest.atoms(), depends)) {
    return std::nullopt;
  }
  return recombine(std::move(stride)).to_expr();
}

}  // namespace tensmith
