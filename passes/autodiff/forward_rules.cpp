// The forward rule of each primitive. Where a derivative does not exist, it is PyTorch's choice.
#include <cmath>
#include <numbers>

#include "ir/builder.h"
#include "ir/error.h"
#include "ops/ops.h"
#include "passes/autodiff/rules.h"

namespace tensmith::autodiff {
namespace {

using namespace ops;

// Applies the primitive to tangents, and to the operands that are not floats.
Value linear(Prim prim, const Application& at, const Tangents& tangents) {
  Values operands = or_zeros(tangents, at.operands);
  for (size_t i = 0; i < operands.size(); ++i) {
    if (!is_inexact(operands[i].dtype())) operands[i] = at.operands[i];
  }
  return operands[0].graph().emit(prim, operands, at.attributes)[0];
}

// The sum of what the tangents of two operands each contribute.
OptionalValue both(const Tangents& tangents, absl::FunctionRef<Value(Value)> first,
                   absl::FunctionRef<Value(Value)> second) {
  const OptionalValue &da = tangents[0], &db = tangents[1];
  const OptionalValue term = da ? OptionalValue(first(*da)) : std::nullopt;
  return db ? plus(term, second(*db)) : term;
}

// Equal operands share the derivative.
Value unless_beaten(Value tangent, Value beaten, Value tied) {
  return where(beaten, 0, where(tied, tangent * 0.5, tangent));
}

// The product of the elements before each one along axis 0. No zero is divided by, at any order.
Value products_before(Value x) {
  Value ones = prims::full(x.graph(), {x.dtype(), sizes_between(x, 1, x.rank())}, 1.0);
  return prims::scan(x.graph(), x.size(0), {ones}, {x},
                     [](const Values& v) { return Values{v[0] * v[1], v[0]}; })[1];
}

Value product_of_others(Value x, const Ints& axes) {
  const Ints front = axis_range(0, std::ssize(axes));
  const Value moved = movedim(x, axes, front);
  const Value rows = flatten(moved, 0, std::ssize(axes) - 1);
  const Value after = flip(products_before(flip(rows, {0})), {0});
  return movedim(prims::reshape(products_before(rows) * after, moved.shape()), front, axes);
}

// The product rule, step by step, so that no zero is divided by either.
Value running_product_tangent(Value x, Value dx, int64_t axis) {
  const Value rows = movedim(x, {axis}, {0});
  const Value ones = prims::full(x.graph(), {x.dtype(), sizes_between(rows, 1, x.rank())}, 1.0);
  const Value before = products_before(rows);
  const Values steps = {rows, before * movedim(dx, {axis}, {0})};
  const Values tangents = prims::scan(x.graph(), rows.size(0), {prims::full_like(ones, 0.0)}, steps,
                                      [](const Values& v) {
                                        const Value next = v[0] * v[1] + v[2];
                                        return Values{next, next};
                                      });
  return movedim(tangents[1], {0}, {axis});
}

OptionalValue unary_rule(Prim prim, const Application& at, Value dx) {
  const Value x = at.operands[0];
  const Value y = at.results[0];
  switch (prim) {
    case Prim::bitcast:
    case Prim::floor:
    case Prim::ceil:
    case Prim::round:
    case Prim::trunc:
      return std::nullopt;
    case Prim::abs:
      return dx * sign(x);
    case Prim::sqrt:
      return dx / (2 * y);
    case Prim::exp:
      return dx * y;
    case Prim::expm1:
      return dx * (y + 1);
    case Prim::log:
      return dx / x;
    case Prim::log1p:
      return dx / (x + 1);
    case Prim::sin:
      return dx * cos(x);
    case Prim::cos:
      return dx * -sin(x);
    case Prim::tanh:
      return dx * (1 - y * y);
    case Prim::erf:
      return dx * (2 * std::numbers::inv_sqrtpi * exp(-(x * x)));
    case Prim::prod: {
      const Ints axes = at.attributes.ints("axes");
      // Unless it sees a zero, PyTorch divides the product by each element, finite or not.
      const Value undefined = ~isfinite(x) & all(ne(x, 0));
      return sum(dx * where(undefined, std::nan(""), product_of_others(x, axes)), axes, true);
    }
    case Prim::cumprod:
      return running_product_tangent(x, dx, at.attributes.integer("axis"));
    case Prim::cummax: {
      const int64_t axis = at.attributes.integer("axis");
      Values indices;
      for (int64_t i = 0; i < x.rank(); ++i)
        indices.push_back(prims::positions(x.graph(), x.shape(), i));
      indices[axis] = prims::running(prim, where(eq(x, y) | isnan(x), indices[axis], 0), axis);
      return prims::gather(dx, indices);
    }
    case Prim::amax:
    case Prim::amin: {
      const Ints axes = at.attributes.ints("axes");
      const Value chosen = to(eq(x, y), x.dtype());
      return sum(dx * chosen, axes, true) / sum(chosen, axes, true);
    }
    default:
      bug(name_of(prim), " has no forward rule");
  }
}

OptionalValue binary_rule(Prim prim, const Application& at, const Tangents& tangents) {
  const Value a = at.operands[0];
  const Value b = at.operands[1];
  const Value y = at.results[0];
  const auto apply = [&](Value left, Value right) {
    return a.graph().emit(prim, {left, right}, at.attributes)[0];
  };
  const auto same = [](Value tangent) { return tangent; };
  switch (prim) {
    case Prim::add:
      return both(tangents, same, same);
    case Prim::sub:
      return both(tangents, same, neg);
    case Prim::mul:
    case Prim::matmul:
    case Prim::convolution:
      return both(
          tangents, [&](Value da) { return apply(da, b); }, [&](Value db) { return apply(a, db); });
    case Prim::div:
      return both(
          tangents, [&](Value da) { return da / b; }, [&](Value db) { return db * -(y / b); });
    case Prim::fmod:
      return both(tangents, same, [&](Value db) { return db * -trunc(a / b); });
    case Prim::pow:
      // The inner `where`s keep 0 * infinity out of the next derivative too.
      return both(
          tangents,
          [&](Value da) { return da * (b * apply(where(eq(b, 0) & eq(a, 0), 1, a), b - 1)); },
          [&](Value db) { return db * (y * log(where(eq(a, 0) & (b >= 0), 1, a))); });
    case Prim::maximum:
    case Prim::minimum: {
      const bool greatest = prim == Prim::maximum;
      return both(
          tangents, [&](Value da) { return unless_beaten(da, greatest ? a < b : b < a, eq(a, b)); },
          [&](Value db) { return unless_beaten(db, greatest ? b < a : a < b, eq(a, b)); });
    }
    default:
      bug(name_of(prim), " has no forward rule");
  }
}

}  // namespace

OptionalValue forward_rule(Prim prim, const Application& at, const Tangents& tangents) {
  require_derivative(prim, at);
  if (arity(prim) == 2 && prim != Prim::pad && prim != Prim::complex)
    return binary_rule(prim, at, tangents);
  if (is_linear_in(prim, present(tangents))) return linear(prim, at, tangents);
  return unary_rule(prim, at, only(tangents));
}

void require_derivative(Prim prim, const Application& at) {
  if (prim == Prim::hold || prim == Prim::fetch) {
    fail("a tensor whose size changes in control flow has no derivative\n  in ",
         to_string(at.operands[0].graph().origin()));
  }
  if (prim == Prim::unpack) {
    fail("packed codes have no derivative\n  in ", to_string(at.operands[0].graph().origin()));
  }
  if (prim != Prim::routine && prim != Prim::scatter) return;
  const std::string& kind = at.attributes.text(prim == Prim::routine ? "name" : "combine");
  if (prim == Prim::scatter && (kind == "add" || kind == "replace")) return;
  fail("the ", name_of(prim), " '", kind, "' has no derivative\n  in ",
       to_string(at.operands[0].graph().origin()));
}

Wanted present(const Tangents& tangents) {
  Wanted flags;
  for (const OptionalValue& tangent : tangents) flags.push_back(tangent.has_value());
  return flags;
}

Tangents accept(Tangents tangents, const Values& values, std::string_view what,
                std::string_view of) {
  if (tangents.size() != values.size()) {
    fail("expected a ", what, " for each of ", values.size(), " ", of, "s, but got ",
         tangents.size());
  }
  for (size_t i = 0; i < values.size(); ++i) {
    OptionalValue& tangent = tangents[i];
    if (!is_inexact(values[i].dtype())) tangent.reset();
    if (!tangent) continue;
    const auto message = [&] {
      return concat("the ", what, " of ", of, " ", i, " must be ", to_string(values[i].type()),
                    ", but is ", to_string(tangent->type()));
    };
    if (tangent->dtype() != values[i].dtype() || tangent->rank() != values[i].rank()) {
      fail(message());
    }
    for (int64_t axis = 0; axis < tangent->rank(); ++axis) {
      agree(tangent->graph(), tangent->size(axis), values[i].size(axis), message);
    }
    tangent = restate(*tangent, values[i].shape());
  }
  return tangents;
}

}  // namespace tensmith::autodiff
