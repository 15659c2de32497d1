// Operators with a derivative rule of their own, for where the one that follows from the
// decomposition would be unstable, costly, or unlike PyTorch's at a kink. Such an operator is a
// composite, and its rule is registered under the composite's name.
#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "ir/graph.h"
#include "ops/registration.h"

namespace tensmith::ops {

// A tangent or cotangent for each of some values. An absent one is zero.
using Tangents = std::vector<std::optional<Value>>;

// One use of an operator.
struct Application {
  const Attributes& attributes;
  Values operands, results;
};

// Rules are built from operators, so they can be differentiated in turn. A rule is called only with
// a tangent or cotangent that is not zero. `vmap` gives every operand one more leading axis, so
// attributes count axes from the end.
struct Derivative {
  // From the operands' tangents to the results', linearly. Without it, the decomposition serves.
  Tangents (*forward)(const Application& at, const Tangents& tangents) = nullptr;
  // From the results' cotangents to those of the `wanted` operands. Without it, reverse mode
  // transposes `forward`.
  Tangents (*backward)(const Application& at, const Tangents& cotangents,
                       const std::vector<bool>& wanted) = nullptr;
};

const Derivative* find_derivative(std::string_view name);  // null if it has no rule

struct DerivativeRegistration {
  DerivativeRegistration(const char* name, Derivative derivative) noexcept;
};
#define DERIVATIVE(name, ...) \
  static const DerivativeRegistration TENSMITH_REGISTRATION(__COUNTER__)(name, {__VA_ARGS__})

// `formula(x)`, as the composite of that name. Integers have no derivative, and need no composite.
Value with_derivative(const char* name, Value x, absl::FunctionRef<Value(Value)> formula,
                      Attributes attributes = {});

Attribute axes_from_end(Value x, const Ints& dims);  // none for a tensor of rank 0

// The first tangent, for a rule that has only that.
Value only(const Tangents& tangents);

// The forward rule of y = f(x), from `Value tangent(Value x, Value y, Value dx)`.
template <auto tangent>
Tangents unary(const Application& at, const Tangents& tangents) {
  return {tangent(at.operands[0], at.results[0], only(tangents))};
}

Values or_zeros(const Tangents& tangents, const Values& like);

// The sum of two tangents.
OptionalValue plus(const OptionalValue& a, const OptionalValue& b);

// Whether the node's value is its first operand, and its derivative that of the second, or 0.
bool is_detach(const Node& node);
// The same value, as a constant to every differentiation.
Value detach(Value x);
// The value, with the derivative of the `model`, which has its type and is computed only for that.
Value with_derivative_of(Value model, Value value);
// The same value, whose derivative is 0 where the mask is true, even if it would be NaN there.
Value detach_where(Value mask, Value x);

// The same value. What is computed from it is computed anew, not kept from an equal node before.
Value barrier(Value x);

}  // namespace tensmith::ops
