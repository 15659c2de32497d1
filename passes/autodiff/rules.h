// The rules of single nodes, and the two modes in the form in which those rules use them: with
// zeros left symbolic.
#pragma once

#include "passes/autodiff/autodiff.h"

namespace tensmith::autodiff {

using ops::Application;
using ops::OptionalValue;
using ops::or_zeros;
using Wanted = std::vector<bool>;

// The tangent of a primitive without regions, of which some operand has one.
OptionalValue forward_rule(Prim prim, const Application& at, const Tangents& tangents);

// Whether the primitive is linear in each of these operands, the others being held.
bool is_linear_in(Prim prim, const Wanted& operands);
// The cotangents of those operands. Of them, only the types and layouts are used.
Tangents transpose_rule(Prim prim, const Application& at, Value cotangent, const Wanted& wanted);

// How a composite is differentiated, and what `vmap` must therefore keep of it.
enum class CompositeKind : uint8_t { plain, ruled, custom, checkpoint };
CompositeKind kind_of(const Node& composite);
// How many of its leading operands a rule is given. The others were captured.
size_t operands_of_rule(const Node& composite);
// The tangents of its results, or nothing if those of its decomposition serve.
std::optional<Tangents> push_composite(const Node& composite, const Tangents& tangents);
// For one that is not plain.
Tangents pull_composite(const Node& composite, const Tangents& cotangents, const Wanted& wanted);

// The cotangents of a function's wanted inputs.
Tangents pull_back(Function function, const Values& inputs, const Wanted& wanted,
                   const Tangents& cotangents);
// Applies the transpose of a linear map, whose inputs are like these. An Error if it is not linear.
using LinearMap = absl::FunctionRef<Tangents(const Tangents&)>;
Tangents transpose(LinearMap map, const Values& like, const Wanted& wanted,
                   const Tangents& cotangents);

Wanted present(const Tangents& tangents);
// Checks a user's tangents against the values, and drops those of integers.
Tangents accept(Tangents tangents, const Values& values, std::string_view what,
                std::string_view of);

// An Error for a routine, and for a scatter that is not linear. Their operators bring the rules.
void require_derivative(Prim prim, const Application& at);

}  // namespace tensmith::autodiff
