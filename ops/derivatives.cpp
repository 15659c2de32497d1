#include "ops/derivatives.h"

#include <map>
#include <utility>

#include "ir/builder.h"
#include "ir/error.h"
#include "ir/known_values.h"
#include "ops/shapes.h"

namespace tensmith::ops {
namespace {

constexpr const char* kDetach = "detach";

std::map<std::string_view, Derivative>& derivatives() {
  static std::map<std::string_view, Derivative> table;
  return table;
}

Value first_of(const Values& operands) {
  return prims::composite(kDetach, operands, {},
                          [](const Values& inner) { return Values{inner[0]}; })[0];
}
DERIVATIVE(
    kDetach, .forward = [](const Application& /*at*/, const Tangents& tangents) {
      return Tangents{tangents.size() > 1 ? tangents[1] : std::nullopt};
    });

}  // namespace

const Derivative* find_derivative(std::string_view name) {
  const auto found = derivatives().find(name);
  return found == derivatives().end() ? nullptr : &found->second;
}

DerivativeRegistration::DerivativeRegistration(const char* name, Derivative derivative) noexcept {
  derivatives().emplace(name, derivative);
}

Value with_derivative(const char* name, Value x, absl::FunctionRef<Value(Value)> formula,
                      Attributes attributes) {
  if (!is_inexact(x.dtype())) return formula(x);
  return prims::composite(name, {x}, std::move(attributes),
                          [&](const Values& inner) { return Values{formula(inner[0])}; })[0];
}

Value only(const Tangents& tangents) {
  const OptionalValue& first = tangents.at(0);
  if (!first) bug("a derivative rule is applied to a tangent of zero");
  return *first;
}

Values or_zeros(const Tangents& tangents, const Values& like) {
  Values values;
  for (size_t i = 0; i < like.size(); ++i) {
    const OptionalValue& tangent = tangents[i];
    values.push_back(tangent ? *tangent : prims::full_like(like[i], int64_t{0}));
  }
  return values;
}

OptionalValue plus(const OptionalValue& a, const OptionalValue& b) {
  if (a && b) return prims::apply(Prim::add, {*a, *b});
  return a ? a : b;
}

bool is_detach(const Node& node) {
  return node.prim == Prim::composite && node.attributes.text("name") == kDetach;
}

Value detach(Value x) { return is_inexact(x.dtype()) && !splat_value(x) ? first_of({x}) : x; }

Value with_derivative_of(Value model, Value value) {
  return is_inexact(value.dtype()) ? first_of({value, model}) : value;
}

Value detach_where(Value mask, Value x) {
  const Value zero = prims::full_like(x, int64_t{0});
  return with_derivative_of(prims::apply(Prim::where, {broadcast_to(mask, x.shape()), zero, x}), x);
}

Attribute axes_from_end(Value x, const Ints& dims) {
  Exprs axes;
  if (x.rank() == 0) return axes;
  for (int64_t axis : wrap_axes(dims, x.rank())) axes.emplace_back(axis - x.rank());
  return axes;
}

Value barrier(Value x) {
  return splat_value(x) || symbolic_values(x) ? x : x.graph().emit(Prim::barrier, {x})[0];
}

}  // namespace tensmith::ops
