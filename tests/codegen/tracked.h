// Graph values with a bound on their rounding error, so that a random graph has a sharp oracle.
//
// Floats start as small whole numbers. While they stay whole and within the type's precision, every
// order of summation gives the same result, which must match exactly and may be compared, rounded
// or used as an index. Any other float carries an error bound, and meets only continuous functions.
#pragma once

#include "ir/graph.h"

namespace tensmith::testing {

struct Tracked {
  Value value;
  double magnitude = 1;  // bounds the elements of a float
  double error = 0;      // 0 for whole numbers that are computed exactly

  DType dtype() const { return value.dtype(); }
  Shape shape() const { return value.shape(); }
  int64_t rank() const { return value.rank(); }
  bool is_exact() const { return error == 0; }
  // The same elements, arranged in another way.
  Tracked as(Value moved) const { return {moved, magnitude, error}; }
};

double unit_roundoff(DType dtype);

// A value whose elements are those of `a` or of `b`.
Tracked either(Value value, const Tracked& a, const Tracked& b);
// A value whose elements each add up that many terms of the given magnitude and error.
Tracked summed(Value value, double magnitude, double error, int64_t terms);
Tracked summed_products(Value value, const Tracked& a, const Tracked& b, int64_t terms);

Tracked splat(const Tracked& like, int64_t number);
Tracked convert(const Tracked& x, DType dtype);
Tracked where(const Tracked& condition, const Tracked& a, const Tracked& b);

// Of floats, exp and expm1 need x <= 0; log1p x >= 0; sqrt, log and a divisor 1 or more.
Tracked apply(Prim prim, const Tracked& x);
Tracked apply(Prim prim, const Tracked& a, const Tracked& b);

}  // namespace tensmith::testing
