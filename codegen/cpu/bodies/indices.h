// Index expressions and loops in generated code. Indices stay symbolic until they are needed, so
// the simplifier sees each address whole, and each part is computed outside the loops that it
// ignores.
#pragma once

#include <absl/container/flat_hash_map.h>

#include "codegen/cpu/bodies/builder.h"
#include "ir/type.h"

namespace tensmith::cpu {

// A run of neighbouring positions that one vector covers.
struct Span {
  Expr first;     // a multiple of the lane count
  Expr position;  // `first` plus the lane
  Val mask;       // absent when all lanes count
};

class Indices {
 public:
  explicit Indices(Builder& builder) : b_(builder) {}

  void bind(const Expr& symbol, Val value) { values_[symbol] = value; }
  // A new counter that has this value, which must lie in [0, extent).
  Expr counter_for(Val value, const Expr& extent);
  // The same for an expression, whose form then no longer burdens the simplifier.
  Expr counter_for(const Expr& value, const Expr& extent);
  // Counters for the point at a row-major position in a shape.
  Exprs point_at(const Expr& position, const Shape& shape);
  // The counter of the lanes of a vector.
  Expr lane(int64_t lanes);

  Val value_of(const Expr& expr);
  // Whether the value is a vector.
  bool varies(const Expr& expr) const;
  // Whether all terms are >= 0; absent when that always holds.
  Val holds(const Exprs& guard);

  void loop(const Expr& count, absl::FunctionRef<void(const Expr&)> body);
  Vals fold(const Expr& count, const Vals& initial,
            absl::FunctionRef<Vals(const Expr&, const Vals&)> body);

  // The same for a loop over each axis of the shape, one inside the other.
  void loop_nest(std::span<const Expr> shape, absl::FunctionRef<void(const Exprs&)> body);
  Vals fold_nest(std::span<const Expr> shape, const Vals& initial,
                 absl::FunctionRef<Vals(const Exprs&, const Vals&)> body);
  // Covers [0, count) with whole vectors, and then a masked one. That range is a part of
  // [0, extent): either whole vectors, or else the last part.
  void vector_loop(const Expr& count, int64_t lanes, const Expr& extent,
                   absl::FunctionRef<void(const Span&)> body);
  Span span_at(const Expr& vector_number, int64_t lanes);
  // Calls `body` for the positions of [0, count) that whole vectors leave over, if there are any.
  Vals fold_tail(const Expr& count, int64_t lanes, const Vals& otherwise,
                 absl::FunctionRef<Vals(const Span&)> body);

 private:
  Span tail_of(const Expr& count, int64_t lanes, const Expr& rest);
  Val compute(const Expr& expr);
  Val accumulate(const Expr& expr);
  Val divide(const Expr& expr);

  Builder& b_;
  absl::flat_hash_map<Expr, Val> values_;  // every symbol is bound once, so nothing goes stale
  int next_ = 0;
};

}  // namespace tensmith::cpu
