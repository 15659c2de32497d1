// Emits a body of scalar operations at one point of its iteration space, or at a vector of points.
// A value stays scalar for as long as all lanes agree on it.
#pragma once

#include "codegen/cpu/bodies/memory.h"

namespace tensmith::cpu {

struct Point {
  Substitution counters;
  int64_t lanes = 0;
  Val mask;

  Point with(const Expr& counter, const Expr& value) const;
  Point with(std::span<const Expr> dimensions, std::span<const Expr> values) const;
  // The counter takes the span's positions, counted from `begin`.
  Point across(const Expr& counter, const Expr& begin, const Span& span, int64_t count) const;
};

Place place_of(const Op& access, const Point& point);

// Gives the value of each operation. `loaded` may hold some of the loads' values already.
Vals emit_body(Frame& frame, const Body& body, Point point, Val accumulator = {},
               const Vals& loaded = {});

}  // namespace tensmith::cpu
