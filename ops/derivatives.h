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
// a tangent or cotangent that is not zero.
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
  static const DerivativeRegistration TENSMITH_REGISTRATION(__LINE__)(name, {__VA_ARGS__})

// The same value, as a constant to every differentiation.
Value detach(Value x);

}  // namespace tensmith::ops
