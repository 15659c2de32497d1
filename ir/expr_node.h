// The inside of symbolic integers, for the expr_*.cpp files alone: nodes, and the polynomials over
// them in which the simplifier calculates. An *atom* is a symbol, quotient, remainder, min or max.
#pragma once

#include <absl/container/inlined_vector.h>

#include <compare>

#include "ir/expr.h"

namespace tensmith {

struct ExprNode : std::enable_shared_from_this<ExprNode> {
  // The identity of a node. A sum ends with its constant; a product starts with its coefficient.
  struct Key {
    Expr::Kind kind = Expr::Kind::symbol;
    Exprs operands;
    std::string name;
    Bounds declared;
    std::optional<Expr> extent;

    bool operator==(const Key&) const = default;
  };

  // The one node with this key. Simplifies nothing.
  static Expr intern(Key key);
  static Expr intern(Expr::Kind kind, Exprs operands);
  static const ExprNode& of(const Expr& expr) { return *expr.node_; }

  ExprNode(Key identity, uint64_t identity_hash);
  ExprNode(const ExprNode&) = delete;
  ExprNode& operator=(const ExprNode&) = delete;
  ~ExprNode();

  Key key;
  uint64_t hash;
  uint64_t symbol_mask = 0;  // one bit for each symbol inside, chosen by its hash
  int depth = 0;             // exceeds that of the operands, and of a symbolic extent
  int64_t parts = 1;         // when it is written out; counting stops past the limit
  Bounds bounds;
  Exprs positives;  // what is at least 1 whenever the counters inside have a value
  Expr quotient;    // of a remainder x % d: x // d
};

namespace symbolic {

inline constexpr int64_t lowest = std::numeric_limits<int64_t>::min();
inline constexpr int64_t highest = std::numeric_limits<int64_t>::max();

// These fail on overflow.
int64_t checked_add(int64_t a, int64_t b);
int64_t checked_mul(int64_t a, int64_t b);
int64_t floor_quotient(int64_t a, int64_t b);
int64_t floor_remainder(int64_t a, int64_t b);

// By structure, never by address. Constants come last.
std::strong_ordering compare(const Expr& a, const Expr& b);
inline bool precedes(const Expr& a, const Expr& b) { return std::is_lt(compare(a, b)); }

struct Term {
  int64_t coefficient = 1;
  absl::InlinedVector<Expr, 3> atoms;  // in order, repeated for a power

  bool operator==(const Term&) const = default;
};

class Polynomial {
 public:
  Polynomial() = default;
  Polynomial(const Expr& expr);  // NOLINT(google-explicit-constructor)
  explicit Polynomial(std::vector<Term> terms);

  // In graded lexicographic order, so the first leads and a constant is last. None is zero.
  const std::vector<Term>& terms() const { return terms_; }
  bool is_zero() const { return terms_.empty(); }
  bool contains(const Expr& atom) const;
  Exprs atoms() const;  // each once, the deepest first
  Expr to_expr() const;

  // *this == factor * quotient + rest
  struct Split;
  Split split(const Polynomial& factor) const;

  bool operator==(const Polynomial&) const = default;
  Polynomial plus(const Polynomial& other) const;
  Polynomial minus(const Polynomial& other) const;
  Polynomial times(const Polynomial& other) const;

 private:
  std::vector<Term> terms_;
};

struct Polynomial::Split {
  Polynomial quotient;
  Polynomial rest;
};

// Joins the digits of a number that was taken apart: d*(x//d) + x%d is x.
Polynomial recombine(Polynomial sum);

// Interval arithmetic. `positives` are expressions known to be at least 1.
Bounds bounds_of(const Polynomial& polynomial, std::span<const Expr> positives = {});
Bounds bounds_of(Expr::Kind kind, Bounds a, Bounds b);

// What an extent of at least 1 implies to be at least 1: n*m, n and m for n*m.
Exprs implied_positives(const Expr& extent);
void add_positives(Exprs& positives, const Expr& expr);
bool prove_positive(const Expr& expr, std::span<const Expr> positives);
bool prove_not_negative(const Polynomial& polynomial, std::span<const Expr> positives);

}  // namespace symbolic
}  // namespace tensmith
