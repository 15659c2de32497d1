// PyTorch's type promotion, and the frames in which an operator declares its rule once.
#pragma once

#include <absl/functional/function_ref.h>

#include <string_view>
#include <vector>

#include "ops/scalar.h"

namespace tensmith::ops {

constexpr DType default_float = DType::f32;

DType promote_types(DType a, DType b);
// A tensor of rank 0, and then a scalar, counts only if it is of a higher kind than those before
// it. The kinds are boolean, integer, float and complex.
DType result_type(const std::vector<Operand>& operands);
DType float_type(DType dtype);  // a float or complex type itself, or the default float

// The least and greatest value of a type; infinite for a float.
Scalar lowest(DType dtype);
Scalar highest(DType dtype);
// Of a float type.
double largest_finite(DType dtype);
double float_epsilon(DType dtype);  // the gap between 1 and the next float

Value to(Value x, DType dtype);
Value widen(Value x);  // to its compute type

enum class Promotion : uint8_t {
  common,    // gives the operands' common type
  to_float,  // likewise, but integers and booleans give the default float
  to_bool,   // compares in the common type
};

// The graph of the first tensor among the operands.
Graph& graph_of(const std::vector<Operand>& operands);

// Hands `formula` the operands in their common compute type, not yet broadcast, and rounds its
// result once. One operand at least is a tensor.
Value promoted(Promotion promotion, const std::vector<Operand>& operands,
               absl::FunctionRef<Value(const Values&)> formula);
// The same for one tensor, under Promotion::to_float.
Value in_float(Value x, absl::FunctionRef<Value(Value)> formula);
// One elementwise primitive, on promoted and broadcast operands.
Value elementwise(Promotion promotion, Prim prim, const std::vector<Operand>& operands);

// Refusals, where `action` completes "cannot ...".
void require_float(Value x, std::string_view action);
void require_same_dtype(Value a, Value b, std::string_view action);

}  // namespace tensmith::ops
