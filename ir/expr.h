// Symbolic integers, for both sizes and indices. An expression is interned and always in simplified
// form, so `==` is a pointer comparison and never true of two expressions whose values can differ.
#pragma once

#include <absl/container/flat_hash_map.h>
#include <absl/functional/function_ref.h>

#include <cstdint>
#include <limits>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace tensmith {

// Inclusive bounds. The extreme int64 values stand for "unbounded".
struct Bounds {
  int64_t low = std::numeric_limits<int64_t>::min();
  int64_t high = std::numeric_limits<int64_t>::max();

  bool operator==(const Bounds&) const = default;
};

struct ExprNode;

// Cheap to copy, and safe to use from several threads. Nodes are freed with their last user.
class Expr {
 public:
  // Sums and products have two or more operands, in an order that is the same in every process.
  // Division rounds down and the remainder takes the divisor's sign; both give 0 for a divisor of
  // 0.
  enum class Kind : uint8_t { constant, symbol, add, mul, floor_div, mod, min, max };

  Expr(int64_t value = 0) : value_(value) {}  // NOLINT(google-explicit-constructor)

  // A named integer. The name and the bounds together are its identity.
  static Expr symbol(const std::string& name, Bounds bounds = {.low = 0});
  // A symbol in [0, extent), such as a loop counter. The simplifier uses a symbolic extent too:
  // (i * n + j) / n is i when j counts to n. Its users run only when the extent is positive.
  static Expr counter(const std::string& name, const Expr& extent);

  Kind kind() const;
  bool is_constant() const { return node_ == nullptr; }
  int64_t constant() const;  // a compiler bug unless is_constant()
  std::span<const Expr> operands() const;
  const std::string& name() const;     // of a symbol
  std::optional<Expr> extent() const;  // of a counter
  Bounds bounds() const;
  uint64_t hash() const;  // structural: the same in every process

  bool operator==(const Expr& other) const {
    return node_ == other.node_ && value_ == other.value_;
  }
  template <class State>
  friend State AbslHashValue(State state, const Expr& expr) {
    return State::combine(std::move(state), expr.hash());
  }

 private:
  friend struct ExprNode;
  std::shared_ptr<const ExprNode> node_;
  int64_t value_ = 0;
};

using Exprs = std::vector<Expr>;
using Substitution = absl::flat_hash_map<Expr, Expr>;  // symbol to replacement

Expr operator+(const Expr& a, const Expr& b);
Expr operator-(const Expr& a, const Expr& b);
Expr operator-(const Expr& a);
Expr operator*(const Expr& a, const Expr& b);
Expr floor_div(const Expr& a, const Expr& b);
Expr ceil_div(const Expr& a, const Expr& b);
Expr mod(const Expr& a, const Expr& b);
Expr min(const Expr& a, const Expr& b);
Expr max(const Expr& a, const Expr& b);
Expr round_up(const Expr& a, const Expr& multiple);
Expr product(std::span<const Expr> factors);
// The q in `a == q * b`, when b divides a as a polynomial: 384 for 384*n and n. Unlike floor_div,
// it cancels a divisor that may be 0.
std::optional<Expr> exact_quotient(const Expr& a, const Expr& b);

// Conditions are expressions too, with the value 0 or 1. `and` is min, `or` is max, `not` is 1 - c.
Expr is_less(const Expr& a, const Expr& b);
Expr is_equal(const Expr& a, const Expr& b);
Expr select(const Expr& condition, const Expr& then, const Expr& otherwise);

// True only when the claim holds for every value of the symbols.
bool provably_less_equal(const Expr& a, const Expr& b);
bool provably_different(const Expr& a, const Expr& b);

// Replaces all symbols at once, and simplifies. The extents of counters are left alone.
Expr substitute(const Expr& expr, const Substitution& replacements);
int64_t evaluate(const Expr& expr, absl::FunctionRef<int64_t(const Expr& symbol)> value_of);

// Neither looks into the extents of counters.
Exprs symbols_of(const Expr& expr);  // each once, in a repeatable order
bool depends_on(const Expr& expr, const Expr& symbol);

// The stride in `expr == rest + symbol * stride`, when neither part depends on the symbol.
std::optional<Expr> stride_along(const Expr& expr, const Expr& symbol);

// Such as "4*n + (m + 1)//2 + min(n, 512)".
std::string to_string(const Expr& expr);

}  // namespace tensmith
