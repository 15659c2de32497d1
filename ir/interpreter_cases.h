// The interpreter's case for each primitive without regions or effects, by family.
#pragma once

#include <cstddef>
#include <vector>

#include "ir/graph.h"
#include "ir/strided_view.h"

namespace tensmith::interpreter {

using Tensors = std::vector<TensorData>;

// One execution of a node that has one result.
struct Call {
  const Node& node;
  const Tensors& operands;
  Evaluator value_of;
  DType dtype;  // of the result
  Ints sizes;   // of the result
};

TensorData run_source(const Call& call);
TensorData run_elementwise(const Call& call);
TensorData run_movement(const Call& call);   // views too
TensorData run_reduction(const Call& call);  // running folds too
TensorData run_contraction(const Call& call);
TensorData run_unpack(const Call& call);

// Floats are computed as doubles, and all other types as the bits of a 64-bit integer, so that
// their arithmetic wraps.
using Bits = uint64_t;

template <class Number>
std::vector<Number> numbers_of(const TensorData& tensor);

// Rounds or wraps each number to the type.
template <class Number>
TensorData tensor_of(DType dtype, const Ints& sizes, const std::vector<Number>& numbers);

// The bytes of a tensor that the caller has just made, and so owns alone.
std::byte* writable_bytes(TensorData& tensor);

// An arithmetic primitive on floats, before rounding. One with a single operand ignores `b`.
double compute(Prim prim, double a, double b);

// `maximum` or `minimum` of two elements.
double extreme(bool largest, DType dtype, double a, double b);
Bits extreme(bool largest, DType dtype, Bits a, Bits b);

// `add`, `mul`, `maximum` or `minimum` of two elements.
template <class Number>
Number combine(Prim combiner, DType dtype, Number a, Number b) {
  if (combiner == Prim::add) return a + b;
  return combiner == Prim::mul ? a * b : extreme(combiner == Prim::maximum, dtype, a, b);
}

}  // namespace tensmith::interpreter
