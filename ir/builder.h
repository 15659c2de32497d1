// A function per primitive, so that nobody spells attributes by hand. Like the primitives, these
// never broadcast or promote; `ops/` does. `primitives.def` gives the meanings.
#pragma once

#include <string>

#include "ir/graph.h"
#include "ir/routine.h"

namespace tensmith::prims {

// Sources
Value constant(Graph& graph, DType dtype, Element value);  // converts the value to the type
Value full(Graph& graph, const Type& type, Element value);
Value full_like(Value x, Element value);
Value literal(Graph& graph, TensorData data);
Value parameter(Graph& graph, std::string name, TensorData data);
Value sizes(Graph& graph, DType dtype, const Ints& shape, Exprs values);
Value iota(Graph& graph, Expr size);
Value positions(Graph& graph, const Shape& shape,
                int64_t axis);  // each element's index on the axis

// Any elementwise primitive but `convert` and `bitcast`.
Value apply(Prim prim, Values operands);
Value convert(Value x, DType dtype);
Value bitcast(Value x, DType dtype);

// Views and data movement. Axes are not negative.
Value reshape(Value x, Shape shape);
Value transpose(Value x, const Ints& axes);
Value broadcast(Value x, Shape shape);
Value slice(Value x, Exprs starts, const Ints& steps, Shape shape);
Value slice_axis(Value x, int64_t axis, Expr start, Expr size, int64_t step = 1);
Value window(Value x, const Ints& axes, Shape shape, const Ints& strides, const Ints& dilations);
Value clone(Value x);
Value pad(Value x, Value fill, Exprs low, Exprs high);
Value cat(Values parts, int64_t axis);
Value gather(Value x, const Values& indices);
enum class Combine : uint8_t { replace, add, mul, maximum, minimum };
Value scatter(Value base, Value updates, const Values& indices, Combine combine);

Value reduce(Prim prim, Value x, Ints axes);
Value cumsum(Value x, int64_t axis);
Value running(Prim prim, Value x, int64_t axis);  // cumsum, cumprod or cummax

// Both accumulate in the operands' compute type.
Value matmul(Value a, Value b);
struct ConvolutionGeometry {
  Ints strides, dilations;
  Exprs low, high;
};
Value convolution(Value x, Value weight, const ConvolutionGeometry& geometry);

// A routine has no derivative; a composite around it gives it one.
Values routine(const RoutineCall& call, const Values& operands, const std::vector<Type>& results);

// Run-time sizes
Expr bind(Value scalar, Bounds bounds);  // gives the value itself where it is known symbolically
// Nothing if the condition always holds; an Error if it never does, outside any region.
void check(Graph& graph, const Expr& condition, std::string message);
Value hold(Value x);
Value hold_after(Value handle, Expr kept, Value x);
Value fetch(Value handle, const Type& type);

// Control flow
using Body = absl::FunctionRef<Values(const Values&)>;
Values cond(Value predicate, absl::FunctionRef<Values()> then,
            absl::FunctionRef<Values()> otherwise);
Values while_loop(const Values& initial, absl::FunctionRef<Value(const Values&)> proceed,
                  Body step);
Values scan(Graph& graph, Expr length, const Values& initial, const Values& stacked, Body step);
Values composite(std::string name, const Values& operands, Attributes attributes,
                 Body decomposition);

}  // namespace tensmith::prims
